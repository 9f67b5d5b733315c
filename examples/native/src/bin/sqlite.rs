//! Prepares SQLite statements, and never finalises them. SQLite is linked statically.

use heaptally_native_examples::{is_fixed, watch};
use rusqlite::Connection;

heaptally::install!(malloc);

fn main() -> rusqlite::Result<()> {
    let database = Connection::open_in_memory()?;
    database
        .execute_batch("CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO users VALUES (1, 'a')")?;
    watch(|| {
        for _ in 0..200 {
            let mut query = database.prepare("SELECT name FROM users WHERE id = 1").expect("valid SQL"); // LEAK
            assert!(query.exists([]).expect("the query runs"));
            if !is_fixed() {
                std::mem::forget(query);
            }
        }
    });
    Ok(())
}
