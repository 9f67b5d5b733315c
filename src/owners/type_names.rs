//! Turns the compiler's names of types into the ones that people write.

/// Generic arguments that are nearly always the default.
const DEFAULTS: [&str; 4] = ["Global", "RandomState", "DefaultHashBuilder", "DefaultConfig"];

/// Types that say how a value is held, and nothing about what it is.
const WRAPPERS: [&str; 20] = [
    "Arc",
    "ArcSwapAny",
    "Box",
    "Cell",
    "EagerStorage",
    "Lazy",
    "LazyCell",
    "LazyLock",
    "LazyStorage",
    "ManuallyDrop",
    "Mutex",
    "OnceCell",
    "OnceLock",
    "Option",
    "Pin",
    "Rc",
    "RefCell",
    "RwLock",
    "Storage",
    "UnsafeCell",
];
/// The crates that those are from. A user's type of the same name is no wrapper.
const WRAPPER_CRATES: [&str; 8] = ["alloc", "arc_swap", "core", "lazy_static", "lock_api", "once_cell", "std", "tokio"];

/// Splits `a::B<C, D<E, F>>` into `a::B` and its arguments.
pub(super) fn split(name: &str) -> (&str, Vec<&str>) {
    let Some((head, list)) = name.strip_suffix('>').and_then(|rest| rest.split_once('<')) else {
        return (name, Vec::new());
    };
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in list.char_indices() {
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' if list[..at].ends_with('-') => {}
            '>' | ')' | ']' => depth -= 1,
            ',' if depth == 0 => arguments.push(list[std::mem::replace(&mut start, at + 1)..at].trim()),
            _ => {}
        }
    }
    arguments.push(list[start..].trim());
    (head, arguments)
}

/// `Vec<u8>` for `Arc<Mutex<Vec<u8>>>`. Both have their paths.
pub(super) fn without_wrappers(mut name: &str) -> &str {
    loop {
        name = name.strip_prefix("&mut ").or(name.strip_prefix('&')).filter(|it| is_sized(it)).unwrap_or(name);
        let (head, arguments) = split(name);
        let is_wrapper = head.split("::").next().is_some_and(|it| WRAPPER_CRATES.contains(&it))
            && head.rsplit("::").next().is_some_and(|it| WRAPPERS.contains(&it));
        // `lock_api` names the kind of lock first.
        match arguments.get(usize::from(head.starts_with("lock_api"))) {
            Some(inner) if is_wrapper && is_sized(inner) => name = inner,
            _ => return name,
        }
    }
}

fn is_sized(name: &str) -> bool {
    !(name == "str"
        || name.starts_with("dyn ")
        || name.starts_with("(dyn ")
        || name.starts_with('[') && !name.contains("; "))
}

/// The function that a path ends in, without the closures and blocks within it.
pub(super) fn function<'a>(path: &[&'a str]) -> &'a str {
    path.iter().rfind(|part| !part.starts_with('{')).copied().unwrap_or_default()
}

/// Drops paths and default arguments. A closure or a future keeps the name of its function.
pub(super) fn short(name: &str) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:{}#".contains(c);
    let mut text = String::new();
    for piece in name.split_inclusive(|c: char| !is_in_path(c)) {
        let path = piece.trim_end_matches(|c: char| !is_in_path(c));
        let parts: Vec<&str> = path.split("::").collect();
        let last = parts[parts.len() - 1];
        match last.strip_prefix('{').and_then(|rest| rest.split_once("_env#")) {
            Some((kind, _)) => {
                text += &format!("{{{} {}}}", kind.replace('_', " ").replace("closure", "closure in"), function(&parts))
            }
            None => text += last,
        }
        text += &piece[path.len()..];
    }
    DEFAULTS.iter().fold(text, |text, default| text.replace(&format!(", {default}>"), ">"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_its_wrappers_paths_and_defaults() {
        let map = "std::collections::HashMap<u64, (app::A, [u8; 2]), std::hash::RandomState, alloc::alloc::Global>";
        for (name, expected) in [
            (
                &*format!("alloc::sync::Arc<std::sync::Mutex<{map}>, alloc::alloc::Global>"),
                "HashMap<u64, (A, [u8; 2])>",
            ),
            ("&mut lock_api::mutex::Mutex<parking_lot::RawMutex, app::Cell<u8>>", "Cell<u8>"),
            ("std::sync::LazyLock<app::A, fn(u8, u8) -> app::A>", "A"),
            ("core::option::Option<alloc::boxed::Box<[app::A], alloc::alloc::Global>>", "Box<[A]>"),
            ("core::pin::Pin<&mut app::{impl#1}::serve::{async_fn_env#0}>", "{async fn serve}"),
            ("app::Hook<app::run::{async_fn#0}::{closure_env#1}>", "Hook<{closure in run}>"),
            ("&str", "&str"),
            ("é<>>", "é<>>"),
        ] {
            assert_eq!(short(without_wrappers(name)), expected);
        }
    }
}
