//! Reads heap profiles in text: Go's `?debug=1`, gperftools' files, and jemalloc's `heap_v2`. Nothing in a file is trusted.
//!
//! All three list stacks as return addresses. Go follows each with comment lines that name its frames, and the other
//! two end with the process's memory map. Counts are those of the samples, so a reader must scale them up.

use indexmap::IndexMap;

use super::strings::Strings;
use super::{SAMPLE_TYPES, proto};
use crate::error::error_type;
use crate::model::{number, sort_by};
use crate::sys::Mapping;

error_type! {
    TextError {
        BadLine(number: usize) => InvalidData, "line {number} of this text heap profile is damaged";
        TooMany(limit: usize) => InvalidData, "it has more than {limit} samples, locations or mappings";
    }
}

/// A frame's address, function, file and line. All but the address may be empty.
type Place<'a> = (u64, &'a str, &'a str, i64);

#[derive(Default)]
struct Parser<'a> {
    /// The mean bytes from one sample to the next.
    period: f64,
    samples: Vec<proto::Sample>,
    places: IndexMap<Place<'a>, ()>,
    mappings: Option<Vec<Mapping>>,
    /// Whether the last sample's addresses have been replaced by named frames.
    is_named: bool,
}

/// `None` if `bytes` are no such text. It may have at most `limit` entries of each kind.
pub(super) fn parse(bytes: &[u8], limit: usize) -> Option<Result<proto::Profile, TextError>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let is_text = bytes.starts_with(b"heap profile:") || bytes.starts_with(b"heap_v2/");
    is_text.then(|| {
        let (text, mut parser) = (String::from_utf8_lossy(bytes), Parser::default());
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            let parsed = if number == 1 { parser.header(line) } else { parser.line(line) };
            parsed.ok_or(TextError::BadLine(number))?;
            if parser.samples.len().max(parser.places.len()).max(parser.mappings.as_ref().map_or(0, Vec::len)) > limit {
                return Err(TextError::TooMany(limit));
            }
        }
        Ok(parser.finish())
    })
}

fn address(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

impl<'a> Parser<'a> {
    fn header(&mut self, line: &str) -> Option<()> {
        self.period = match line.rsplit(' ').next()?.split_once('/') {
            // Go writes twice its period.
            Some(("heap", period)) => period.parse::<u64>().ok()? / 2,
            Some(("heap_v2" | "heapz_v2", period)) => period.parse().ok()?,
            Some(_) => return None,
            None => 1,
        } as f64;
        Some(())
    }

    fn line(&mut self, line: &'a str) -> Option<()> {
        if let Some(mappings) = &mut self.mappings {
            mappings.extend(Mapping::parse(line).filter(|mapping| mapping.is_executable));
        } else if line == "MAPPED_LIBRARIES:" {
            self.mappings = Some(Vec::new());
        } else if let Some(comment) = line.strip_prefix('#') {
            self.named_frame(comment);
        } else if let Some((counts, stack)) = line.split_once('@') {
            // jemalloc has the counts on the next line.
            let values = if counts.is_empty() { vec![0; 4] } else { self.values(counts)? };
            let location = |word: &str| Some(self.location((address(word)?.wrapping_sub(1), "", "", 0)));
            let locations = stack.split_whitespace().map(location).collect::<Option<_>>()?;
            self.samples.push(proto::Sample { locations, values, labels: Vec::new() });
            self.is_named = false;
        } else if let Some(counts) = line.strip_prefix("t*:") {
            // The first such line, before any stack, is the total.
            let values = self.values(counts)?;
            self.samples.last_mut().into_iter().for_each(|sample| sample.values.clone_from(&values));
        } else if !(line.is_empty() || line.starts_with(['t', 'f'])) {
            // Those two letters start jemalloc's lines for single threads and single blocks.
            return None;
        }
        Some(())
    }

    fn location(&mut self, place: Place<'a>) -> u64 {
        number(&mut self.places, place, |_| ()) as u64 + 1
    }

    /// Takes a comment such as `0x4a1 main.grow+0x21 /app/main.go:12`, whose parts tabs divide. Ignores others.
    fn named_frame(&mut self, comment: &'a str) -> Option<()> {
        let mut parts = comment.split('\t').map(str::trim).filter(|part| !part.is_empty());
        let (at, function) = (address(parts.next()?)?, parts.next().unwrap_or_default());
        let (file, line) = parts.next().and_then(|place| place.rsplit_once(':')).unwrap_or_default();
        let function = function.rsplit_once("+0x").map_or(function, |(name, _)| name);
        let location = self.location((at, function, file, line.parse().unwrap_or(0)));
        let locations = &mut self.samples.last_mut()?.locations;
        if !std::mem::replace(&mut self.is_named, true) {
            locations.clear();
        }
        locations.push(location);
        Some(())
    }

    /// The values of `live blocks: bytes [allocated blocks: bytes]`, scaled up and in the order of `SAMPLE_TYPES`.
    fn values(&self, counts: &str) -> Option<Vec<i64>> {
        let mut numbers = counts.split([':', '[', ']', ' ']).filter(|word| !word.is_empty());
        let mut pair = || {
            let [blocks, bytes] =
                [numbers.next()?.parse::<i64>().ok()? as f64, numbers.next()?.parse::<i64>().ok()? as f64];
            let is_sampled = self.period > 1.0 && blocks * bytes > 0.0;
            let chance = if is_sampled { -(-bytes / blocks / self.period).exp_m1() } else { 1.0 };
            Some([blocks, bytes].map(|count| (count / chance) as i64))
        };
        let (live, allocated) = (pair()?, pair()?);
        Some([allocated, live].concat())
    }

    fn finish(self) -> proto::Profile {
        let (mut strings, mut message) = (Strings::default(), proto::Profile::default());
        let mut mappings = self.mappings.unwrap_or_default();
        sort_by(&mut mappings, |a, b| a.range.start.cmp(&b.range.start));
        for (Mapping { range, file_offset, name, .. }, id) in mappings.into_iter().zip(1..) {
            let (start, end, path) = (range.start as u64, range.end as u64, strings.of(&name));
            message.mappings.push(proto::Mapping { id, start, end, file_offset, path, ..Default::default() });
        }
        for ((address, function, file, line), id) in self.places.into_keys().zip(1..) {
            let below = &message.mappings[..message.mappings.partition_point(|it| it.start <= address)];
            let mapping = below.last().filter(|it| address < it.end).map_or(0, |it| it.id);
            let lines = Vec::from_iter((!function.is_empty()).then_some(proto::Line { function: id, line }));
            let (name, file) = (strings.of(function), strings.of(file));
            message.functions.push(proto::Function { id, name, system_name: 0, file });
            message.locations.push(proto::Location { id, mapping, address, lines });
        }
        let sample_types = SAMPLE_TYPES.map(|kind| strings.value_type(kind)).to_vec();
        proto::Profile {
            sample_types,
            samples: self.samples,
            period: self.period as i64,
            strings: strings.finish(),
            ..message
        }
    }
}
