//! Writes accepted figures into the baseline, and leaves all else in it as it is.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use toml_edit::{Array, Decor, DocumentMut, InlineTable, Item, RawString, Table, TableLike, Value};

use super::baseline::{self, Baseline, Section};
use super::figures::{Build, Figures, Metric, PerMetric, SiteKey, VERSION};

const HEADER: &str = "\
# The memory baseline of a heaptally benchmark. Run it with `--accept` to update this file.
# Sizes are in bytes, or like \"12 MiB\". [a, b] is the spread of runs that differ.
";

/// Adds `accepted` to the file, or replaces those cases in it, in one atomic step.
pub(super) fn write(baseline: Baseline, build: &Build, accepted: &Section) -> io::Result<()> {
    let mut document = match baseline.document {
        Some(document) => document,
        None => format!("{HEADER}version = {VERSION}\n").parse::<DocumentMut>().map_err(io::Error::other)?,
    };
    let cases = child(child(document.as_table_mut(), &build.target), &build.profile);
    for (name, figures) in &accepted.cases {
        write_case(child(cases, name), figures);
    }
    for (name, growth) in &accepted.growth {
        set(child(cases, name), "growth", growth.name().into());
    }
    sort(document.as_table_mut(), &mut 0);
    let text = document.to_string();
    replace_file(&baseline.path, &if baseline.has_crlf { text.replace('\n', "\r\n") } else { text })
}

fn child<'a>(parent: &'a mut dyn TableLike, key: &str) -> &'a mut dyn TableLike {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).expect("reading the file checked that it is a table")
}

/// Sets a value, and keeps the comments before and after the old one.
fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key) {
        Some(Item::Value(old)) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        _ => drop(table.insert(key, Item::Value(value))),
    }
}

fn integer(value: u64) -> Value {
    i64::try_from(value).unwrap_or(i64::MAX).into()
}

fn write_case(case: &mut dyn TableLike, figures: &Figures) {
    for (metric, spread) in Metric::ALL.into_iter().zip(figures.totals) {
        // An unchanged figure keeps its spelling.
        let old = case.get(metric.key()).and_then(Item::as_value);
        if !old.is_some_and(|old| baseline::same_spread(old, metric, spread)) {
            let ends = [spread.low, spread.high].map(integer);
            set(case, metric.key(), if spread.width() == 0 { integer(spread.low) } else { Value::from_iter(ends) });
        }
    }
    let sites = site_list(&figures.sites, case.get("sites"));
    set(case, "sites", sites.into());
}

/// Extracts the comment lines from the white space around a value, and indents them for the list of sites.
fn comments(space: Option<&RawString>) -> String {
    let lines = space.and_then(RawString::as_str).unwrap_or_default().lines();
    lines.map(str::trim).filter(|line| line.starts_with('#')).map(|line| format!("\n    {line}")).collect()
}

fn comments_around(decor: &Decor) -> String {
    comments(decor.prefix()) + &comments(decor.suffix())
}

fn comments_within(table: &dyn TableLike) -> String {
    let of_entry = |(key, item): (&str, &Item)| {
        let decors = [table.key(key).map(|key| key.leaf_decor()), item.as_value().map(Value::decor)];
        decors.into_iter().flatten().map(comments_around).collect::<String>()
    };
    table.iter().map(of_entry).collect()
}

/// Builds the list of sites, one to a line. A comment stays with its site, or moves to the end if that site is
/// gone.
fn site_list(sites: &BTreeMap<SiteKey, PerMetric<u64>>, old: Option<&Item>) -> Array {
    let mut notes: BTreeMap<Option<SiteKey>, String> = BTreeMap::new();
    let mut note = |site: &dyn TableLike, decor: &Decor| {
        *notes.entry(baseline::site_key(site)).or_default() += &(comments_around(decor) + &comments_within(site));
    };
    let old_list = old.and_then(Item::as_array);
    old_list.into_iter().flatten().filter_map(Value::as_inline_table).for_each(|site| note(site, site.decor()));
    old.and_then(Item::as_array_of_tables).into_iter().flatten().for_each(|site| note(site, site.decor()));

    let mut list = Array::new();
    for (key, shares) in sites {
        let mut site = InlineTable::from_iter([("file", key.file.as_str()), ("code", key.code.as_str())]);
        let used = Metric::ALL.into_iter().zip(*shares).filter(|(_, share)| *share > 0);
        site.extend(used.map(|(metric, share)| (metric.key(), integer(share))));
        let before = notes.remove(&Some(key.clone())).unwrap_or_default();
        list.push_formatted(Value::from(site).decorated(format!("{before}\n    "), ""));
    }
    let rest = notes.into_values().collect::<String>() + &comments(old_list.map(Array::trailing));
    list.set_trailing_comma(!sites.is_empty());
    list.set_trailing(if sites.is_empty() && rest.is_empty() { rest } else { rest + "\n" });
    list
}

/// Puts tables in the order of their names, with `/9` before `/10`.
fn sort(table: &mut Table, next: &mut isize) {
    table.set_position(Some(*next));
    *next += 1;
    let mut children: Vec<(String, &mut Item)> =
        table.iter_mut().map(|(key, item)| (key.get().to_owned(), item)).collect();
    children.sort_by_cached_key(|(name, _)| {
        match name.rsplit_once('/').map(|(case, size)| (case, size.parse::<u64>())) {
            Some((case, Ok(size))) => (case.to_owned(), Some(size)),
            _ => (name.clone(), None),
        }
    });
    for (_, item) in children {
        match item {
            Item::Table(table) => sort(table, next),
            Item::ArrayOfTables(tables) => tables.iter_mut().for_each(|table| sort(table, next)),
            _ => {}
        }
    }
}

fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    // If the path is a symbolic link, replace its target and keep the link.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
    crate::sys::file::replace_file(&path, true, |file| file.write_all(text.as_bytes())).map(drop)
}
