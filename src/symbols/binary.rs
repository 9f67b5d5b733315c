//! What the headers of an ELF program, library or debug file say.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment, ReadCache};

use crate::error::error_type;
use crate::sys::Module;

error_type! {
    BinaryError {
        NotAFile => InvalidInput, "not a file";
        NotElf => InvalidData, "not an ELF program, library or debug file";
        Unreadable(path: PathBuf, cause: io::Error) => cause.kind(), "cannot read symbols from {}: {cause}", path.display();
    }
}

#[derive(Clone)]
pub(super) struct Binary {
    pub(super) path: PathBuf,
    pub(super) build_id: Option<String>,
    pub(super) has_lines: bool,
    debug_link: Option<PathBuf>,
    /// The addresses of its first code segment, and that segment's offset in the file.
    code: Option<(Range<u64>, u64)>,
}

impl Binary {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let read = || -> io::Result<Self> {
            // A recording can name any path, and opening a pipe would hang.
            if !path.metadata()?.is_file() {
                return Err(BinaryError::NotAFile.into());
            }
            let cache = ReadCache::new(File::open(path)?);
            let file = object::File::parse(&cache).ok().filter(|file| file.format() == object::BinaryFormat::Elf);
            let file = file.ok_or(BinaryError::NotElf)?;
            let code = file.segments().find(|segment| segment.permissions().executable());
            let debug_link = file.gnu_debuglink().ok().flatten();
            Ok(Self {
                path: path.to_owned(),
                build_id: file.build_id().ok().flatten().map(hex::encode),
                has_lines: file.has_debug_symbols(),
                debug_link: debug_link.map(|(name, _)| String::from_utf8_lossy(name).into_owned().into()),
                code: code.map(|it| (it.address()..it.address().saturating_add(it.size()), it.file_range().0)),
            })
        };
        read().map_err(|cause| BinaryError::Unreadable(path.to_owned(), cause).into())
    }

    /// Whether this is the module's own file, or its debug file. If no build id was recorded, only the name can tell.
    pub(super) fn is_of(&self, module: &Module) -> bool {
        match module.build_id {
            Some(_) => self.build_id == module.build_id,
            None => self.path.file_stem() == Path::new(&module.path).file_stem(),
        }
    }

    /// Where its separate debug file may be.
    pub(super) fn debug_files(&self) -> Vec<PathBuf> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let in_system = Path::new("/usr/lib/debug").join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), in_system];
        let linked = self.debug_link.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
        linked.chain([self.path.with_added_extension("debug")]).collect()
    }

    /// The module's load bias. A snapshot gives it. For a profile it is a guess, which is corrected here from the
    /// binary's own segments.
    pub(super) fn bias_of(&self, module: &Module) -> u64 {
        const PAGE: u64 = 4096;
        let Range { start, end } = module.code;
        let is_guessed = module.bias == start.wrapping_sub(module.file_offset);
        let Some((code, file_offset)) = self.code.as_ref().filter(|_| is_guessed) else { return module.bias };
        if (start, end) == (0, u64::MAX) {
            // `jemalloc_pprof` writes such a mapping, and has already taken the bias off its addresses.
            0
        } else if end.wrapping_sub(start).abs_diff(code.end - code.start) <= 2 * PAGE {
            // The mapping is that segment, from its first byte or from the page boundary before it. Going by addresses
            // also suits a separate debug file, which lacks the segments' offsets.
            (start / PAGE * PAGE).wrapping_sub(code.start / PAGE * PAGE)
        } else {
            module.bias.wrapping_add(*file_offset).wrapping_sub(code.start)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_writers_mapping_gives_the_right_bias() {
        // As `lld` links it: the code's address is not its offset in the file.
        let (path, code) = (PathBuf::new(), Some((0x5_2340..0x9_2340, 0x5_1340)));
        let binary = Binary { path, build_id: None, has_lines: true, debug_link: None, code };
        let bias = |code: Range<u64>, file_offset: u64| {
            binary.bias_of(&Module {
                bias: code.start.wrapping_sub(file_offset),
                code,
                file_offset,
                ..Module::default()
            })
        };
        assert_eq!(bias(0x7005_2000..0x7009_3000, 0x5_1000), 0x7000_0000, "as the kernel lists it");
        assert_eq!(bias(0x7005_2340..0x7009_2340, 0x5_1340), 0x7000_0000, "as early `jemalloc_pprof` wrote it");
        assert_eq!(bias(0..u64::MAX, 0x5_1340), 0, "as `jemalloc_pprof` writes it");
    }
}
