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

/// Fills a table with an index, and queries it. Each statement is prepared anew.
pub fn sqlite() -> usize {
    let run = || {
        let (database, mut random) = (rusqlite::Connection::open_in_memory()?, fastrand::Rng::with_seed(4));
        database.execute_batch(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, n INT); CREATE INDEX i ON t (name); BEGIN",
        )?;
        for id in 0..500 {
            database.execute(
                "INSERT INTO t VALUES (?, ?, ?)",
                (id, format!("name-{}", random.u32(..100)), random.u32(..)),
            )?;
        }
        for id in 0..100 {
            let query = "SELECT count(*), group_concat(n) FROM t WHERE name = ? ORDER BY n";
            black_box(database.query_row(query, [format!("name-{id}")], |row| row.get::<_, i64>(0))?);
        }
        rusqlite::Result::<usize>::Ok(1)
    };
    run().expect("valid SQL")
}
