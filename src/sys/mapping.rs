//! One line of a process's memory map, as Linux writes it in `/proc/PID/maps` and as profilers copy it. Allocates.

use std::ops::Range;

#[cfg_attr(not(all(target_os = "linux", feature = "pprof")), allow(dead_code))]
pub(crate) struct Mapping {
    pub(crate) range: Range<usize>,
    pub(crate) is_readable: bool,
    pub(crate) is_writable: bool,
    pub(crate) is_executable: bool,
    pub(crate) file_offset: u64,
    /// A file's path, a name such as `[heap]`, or nothing.
    pub(crate) name: String,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
impl Mapping {
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut fields = line.trim_start().splitn(6, ' ');
        let ((start, end), rights, offset) = (fields.next()?.split_once('-')?, fields.next()?, fields.next()?);
        Some(Self {
            range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
            is_readable: rights.starts_with('r'),
            is_writable: rights.starts_with("rw"),
            is_executable: rights.contains('x'),
            file_offset: u64::from_str_radix(offset, 16).ok()?,
            name: fields.nth(2).unwrap_or_default().trim().to_owned(),
        })
    }

    /// Whether it is plain memory, which its owner may have given a name.
    pub(crate) fn is_anonymous(&self) -> bool {
        self.name.is_empty() || self.name.starts_with("[anon:")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_have_spaces_or_be_missing() {
        let code = Mapping::parse("1000-3000 r-xp 00002000 08:01 77        /my app/a b").unwrap();
        assert_eq!((code.range, code.file_offset, &*code.name), (0x1000..0x3000, 0x2000, "/my app/a b"));
        let plain = Mapping::parse("3000-4000 rw-p 00000000 00:00 0").unwrap();
        assert!(code.is_executable && !code.is_writable && plain.is_writable && plain.is_anonymous());
        assert!(Mapping::parse("MAPPED_LIBRARIES:").is_none());
    }
}
