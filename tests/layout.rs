//! A module imports only from those above it in ARCHITECTURE.md.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn imports_only_go_up() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let rows =
        include_str!("../ARCHITECTURE.md").lines().filter_map(|line| line.strip_prefix("| `src/")?.split('`').next());
    let order: Vec<&str> = rows.collect();
    assert_eq!(order.len(), 11);
    for (index, module) in order.iter().enumerate() {
        for file in sources(&root.join("src").join(module)) {
            let source = fs::read_to_string(&file).unwrap();
            let code = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<String>();
            // What follows `crate::`: one name, or a list of them in braces.
            let used = code.split("crate::").skip(1).flat_map(|rest| {
                let names = rest.strip_prefix('{').map_or(rest.split(',').next(), |list| list.split('}').next());
                names.unwrap().split(',').filter_map(|name| name.trim().split(|c: char| !c.is_alphanumeric()).next())
            });
            for name in used {
                let is_below = order[index + 1..].iter().any(|below| below.trim_end_matches(".rs") == name);
                assert!(!is_below, "{} imports `{name}`", file.display());
            }
        }
    }
}
