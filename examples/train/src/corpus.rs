//! Reads a folder's text files as one run of symbols.

use std::path::Path;
use std::{fs, io};

/// The printable ASCII characters, and one symbol for all others.
pub const SYMBOLS: usize = 96;

const FEWEST: usize = 100;
const MOST: usize = 16 << 20;

pub fn read(folder: &Path) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    add_folder(folder, &mut text).map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    if text.len() < FEWEST {
        return Err(format!("{} holds fewer than {FEWEST} characters of text", folder.display()));
    }
    Ok(text)
}

fn add_folder(folder: &Path, text: &mut Vec<u8>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        if text.len() >= MOST || name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if kind.is_dir() {
            add_folder(&entry.path(), text)?;
        } else if kind.is_file() && entry.metadata()?.len() <= MOST as u64 {
            // A file that is not UTF-8 is not text.
            let contents = fs::read_to_string(entry.path()).unwrap_or_default();
            text.extend(contents.bytes().map(|byte| byte.wrapping_sub(b' ').min(SYMBOLS as u8 - 1)));
        }
    }
    Ok(())
}
