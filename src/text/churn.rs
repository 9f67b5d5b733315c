//! What to try against a site's churn.

use super::{Bytes, Escaped};
use crate::engine::sampler::LARGE;
use crate::engine::{Source, guarded};
use crate::model::Site;
use crate::symbols::{Frame, with_slashes};

/// Fewer allocations than this are not worth a change.
const LEAST_ALLOCATIONS: f64 = 8.0;
/// Blocks that live no longer than this on average, in seconds, are likely to serve one call or one turn of a loop.
const SHORT_LIFE: f64 = 1e-3;

impl Site {
    /// What to try so that this site allocates less often, in a sentence with code between backticks. `None` unless its
    /// figures suggest something.
    pub fn advice(&self) -> Option<String> {
        let (reallocs, temporaries) = (self.reallocs()?.value, self.temporaries()?.value);
        let allocations = Some(self.allocated_blocks().value.max(reallocs)).filter(|&it| it >= LEAST_ALLOCATIONS)?;
        guarded(|_| {
            let type_name = self.type_name().unwrap_or_default();
            let (container, element) = type_name.split_once('<').unwrap_or((&type_name, ""));
            if reallocs >= allocations / 4.0 {
                return Some(self.reserve(container, element.strip_suffix('>')));
            } else if self.is_inside("reserve_rehash") {
                return Some("the table grows step by step, so make it with `with_capacity`".to_owned());
            }
            let why = match () {
                () if temporaries >= allocations / 2.0 => {
                    format!("{:.0}% of its blocks are freed at once", (100.0 * temporaries / allocations).min(100.0))
                }
                () if self.live_blocks().value < allocations / 2.0 && self.mean_lifetime()?.value <= SHORT_LIFE => {
                    "its blocks are short-lived".to_owned()
                }
                () => return None,
            };
            let cure = match container {
                "String" if self.is_inside("format") => "`write!` into one `String` that is cleared and reused",
                _ if ["clone", "to_owned", "to_vec"].iter().any(|it| self.is_inside(it)) => {
                    "borrow the value and make no copy"
                }
                "String" | "Vec" | "VecDeque" | "HashMap" => "keep one outside the loop and `clear` it",
                "Box" => "keep the value on the stack",
                _ => "allocate once and reuse the block",
            };
            Some(format!("{why}, so {cure}"))
        })
    }

    /// Whether the allocation is within a function that its line called, whose name starts so.
    fn is_inside(&self, name: &str) -> bool {
        let mut inner = self.frames().iter().take_while(|frame| Some(*frame) != self.headline());
        inner.any(|frame| {
            frame.short_function().is_some_and(|it| it.rsplit("::").next().is_some_and(|it| it.starts_with(name)))
        })
    }

    fn reserve(&self, container: &str, element: Option<&str>) -> String {
        let Some(size) = self.usual_size() else {
            return "the buffer grows step by step, so reserve its size first, as `with_capacity` does".to_owned();
        };
        // Large blocks are always tracked, so they may be all that was seen of a line whose buffers are mostly small.
        if size >= LARGE as u64 {
            let size = Bytes(size);
            return format!(
                "its large buffers usually grow to {size}, so reserve each one's size first, as `with_capacity` does"
            );
        }
        // A `Vec` within another type, such as a `PathBuf`, is not the user's to make.
        let files = ["alloc/src/vec/", "alloc/src/string", "/vec_deque/"];
        let callee = self.stack.callee().and_then(Frame::file).map(with_slashes).unwrap_or_default();
        let cure = match (if files.iter().any(|file| callee.contains(file)) { container } else { "" }, element) {
            _ if self.is_inside("format") => format!("`write!` into a `String::with_capacity({size})`"),
            ("String", _) | ("Vec" | "VecDeque", Some("u8")) => {
                format!("start with `{container}::with_capacity({size})`")
            }
            ("Vec" | "VecDeque", _) => {
                let element = Escaped(element.unwrap_or("T"));
                format!("start with `{container}::with_capacity({size} / size_of::<{element}>())`")
            }
            _ if self.source() == Source::C => "allocate that much first".to_owned(),
            _ => "reserve that first, as `with_capacity` does".to_owned(),
        };
        format!("the buffer usually grows to {}, so {cure}", Bytes(size))
    }
}
