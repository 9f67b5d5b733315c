//! Why a benchmark could not be judged.

use std::io;
use std::path::PathBuf;

use super::figures::VERSION;
use crate::allocator::SetupError;
use crate::error::error_type;
use crate::text::Escaped;

error_type! {
    BenchError {
        Setup(cause: SetupError) => Unsupported, "{cause}";
        Usage(cause: lexopt::Error) => InvalidInput, "{cause}\nFor the options, pass --help.";
        SameName(name: String) => InvalidInput, "two cases are named `{}`", Escaped(name);
        Panicked(name: String) => Other, "`{}` panicked, so nothing was judged or written", Escaped(name);
        Unreadable(path: PathBuf, cause: io::Error) => cause.kind(), "cannot read {}: {cause}", path.display();
        Unwritable(path: PathBuf, cause: io::Error) => cause.kind(), "cannot write {}: {cause}", path.display();
        BadBaseline(path: PathBuf, line: usize, cause: Problem) => InvalidData, "{}:{line}: {cause}", path.display();
    }
}

error_type! {
    /// What is wrong with one line of a baseline file.
    Problem {
        NotText => InvalidData, "the file is not UTF-8 text";
        Conflict => InvalidData, "a merge conflict is left here; keep either side, then run with --accept";
        NotToml(cause: Box<toml_edit::TomlError>, has_odd_space: bool) => InvalidData,
            "{}{}", cause.message().trim(), if *has_odd_space { " (the line has a no-break space)" } else { "" };
        NoVersion => InvalidData, "`version = {VERSION}` is missing";
        BadVersion => InvalidData, "expected `version = {VERSION}`";
        Newer(version: u64) => InvalidData, "version {version} is from a newer heaptally; this one reads version {VERSION}";
        OutOfPlace(key: String) => InvalidData, "`{key}` is out of place: figures go under `[target.profile.case]`";
        BadGrowth => InvalidData, r#"expected "constant", "linear", "quadratic" or "cubic""#;
        NoFigure(case: String, key: &'static str) => InvalidData, "`{case}` has no `{key}`";
        UnknownKey(key: String, known: Vec<&'static str>) => InvalidData,
            "unknown key `{key}`: expected one of {}", known.join(", ");
        BadSites => InvalidData, "`sites` must be a list of tables";
        BadSite => InvalidData, "a site needs `file` and `code`, as text";
        BadSpread => InvalidData, "a spread is `[lowest, highest]`";
        BadCount(found: String) => InvalidData, "expected a whole number, and found {found}";
        BadSize(found: String) => InvalidData, r#"expected a size such as 4096 or "12 MiB", and found {found}"#;
    }
}
