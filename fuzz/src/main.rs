//! Fuzzes the parser that the variable `PARSER` names.

#![no_main]

#[path = "../../tests/formats/parsers.rs"]
mod parsers;

use std::sync::LazyLock;

static PARSER: LazyLock<parsers::Parser> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    let found = parsers::PARSERS.into_iter().find(|(name, _)| *name == wanted);
    found.unwrap_or_else(|| panic!("set PARSER to one of {:?}", parsers::PARSERS.map(|(name, _)| name))).1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(PARSER(bytes)));
