//! The workloads that call `malloc`.

use std::hint::black_box;
use std::ptr::null_mut;

pub fn pairs() -> usize {
    const PAIRS: usize = 100_000;
    for _ in 0..PAIRS {
        // SAFETY: the block is freed once.
        unsafe { libc::free(black_box(libc::malloc(64))) };
    }
    PAIRS
}

/// Replaces blocks at random among a thousand live ones.
pub fn mixed(sizes: &[(u16, u16)]) -> usize {
    let mut live = [null_mut(); 1024];
    // SAFETY: each place holds null or a live block, which is freed once.
    unsafe {
        for &(place, size) in sizes {
            libc::free(std::mem::replace(&mut live[usize::from(place)], black_box(libc::malloc(size.into()))));
        }
        live.into_iter().for_each(|block| libc::free(block));
    }
    sizes.len()
}

/// Fills a table with an index, and queries it. Unless `is_cached`, each statement is prepared anew, which makes SQLite
/// allocate several times as often.
pub fn sqlite(is_cached: bool) -> rusqlite::Result<usize> {
    let (database, mut random) = (rusqlite::Connection::open_in_memory()?, fastrand::Rng::with_seed(4));
    database.set_prepared_statement_cache_capacity(if is_cached { 16 } else { 0 });
    database.execute_batch(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, n INT); CREATE INDEX i ON t (name); BEGIN",
    )?;
    for id in 0..if is_cached { 2000 } else { 500 } {
        let row = (id, format!("name-{}", random.u32(..100)), random.u32(..));
        database.prepare_cached("INSERT INTO t VALUES (?, ?, ?)")?.execute(row)?;
    }
    for id in 0..100 {
        let mut query = database.prepare_cached("SELECT count(*), group_concat(n) FROM t WHERE name = ? ORDER BY n")?;
        black_box(query.query_row([format!("name-{id}")], |row| row.get::<_, i64>(0))?);
    }
    Ok(1)
}
