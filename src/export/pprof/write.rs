//! Writes a [`Profile`] as pprof. The format's ids count from 1.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexMap;
use prost::Message;

use super::strings::Strings;
use super::{C_LABEL, COMMENT_PREFIX, SAMPLE_TYPES, TAG_LABEL, TENSOR_LABEL, proto};
use crate::engine::Source;
use crate::export::{emit, since_epoch};
use crate::model::{Profile, Sample, Site, number};
use crate::symbols::{Frame, Program};
use crate::sys::Module;

/// What a profile says about itself, beside its samples.
#[derive(Clone, Copy, Default)]
pub(crate) struct Framing {
    /// Whether tools should show allocated bytes first, and not live ones.
    pub(crate) is_of_allocations: bool,
    /// For a profile of a change, the time that it covers.
    pub(crate) duration: Duration,
}

#[derive(Default)]
struct Tables<'a> {
    /// The crate that declares the allocator.
    home: Option<&'a str>,
    strings: Strings,
    mappings: IndexMap<&'a Module, proto::Mapping>,
    functions: IndexMap<(Option<&'a str>, Option<&'a str>), proto::Function>,
    /// Keyed by the address of a call's innermost frame, which no other call shares.
    locations: IndexMap<*const (), proto::Location>,
}

fn message(profile: &Profile, framing: Framing) -> proto::Profile {
    let mut tables = Tables { home: profile.program.crates.home.as_deref(), ..Tables::default() };
    // pprof takes the first mapping for the program.
    if let Some(program) = profile.program.modules.first() {
        mapping(&mut tables.mappings, &mut tables.strings, program);
    }
    let samples = profile.samples.iter().map(|sample| tables.sample(sample)).collect();
    let Tables { mut strings, mut mappings, functions, locations, .. } = tables;
    // The C library always has frames with no name. pprof would ask the server for those, and fail if that has no route
    // for it.
    if !functions.is_empty() {
        mappings.values_mut().skip(1).for_each(|library| library.has_functions = true);
    }
    proto::Profile {
        sample_types: SAMPLE_TYPES.map(|kind| strings.value_type(kind)).to_vec(),
        samples,
        mappings: mappings.into_values().collect(),
        locations: locations.into_values().collect(),
        functions: functions.into_values().collect(),
        time_nanos: profile.date.map_or(0, |date| since_epoch(date).as_nanos() as i64),
        duration_nanos: framing.duration.as_nanos() as i64,
        period_type: Some(strings.value_type(("space", "bytes"))),
        period: profile.period as i64,
        comments: comments(&profile.program).iter().map(|comment| strings.of(comment)).collect(),
        default_sample_type: strings.of(if framing.is_of_allocations { "alloc_space" } else { "inuse_space" }),
        strings: strings.finish(),
    }
}

/// pprof prints comments above every report, unless they start with `#`.
fn comments(program: &Program) -> Vec<String> {
    let (home, crates) = (&program.paths, &program.crates);
    let single = [
        ("file", Some(&home.file).filter(|file| !file.is_empty())),
        ("package", home.package.as_ref()),
        ("workspace", home.workspace.as_ref()),
        ("source", home.heaptally.as_ref()),
        ("home", crates.home.as_ref()),
    ];
    let all = single.into_iter().chain(crates.named.iter().map(|name| ("crate", Some(name))));
    all.filter_map(|(key, value)| Some(format!("#{COMMENT_PREFIX}{key}={}", value?))).collect()
}

fn mapping<'a>(
    mappings: &mut IndexMap<&'a Module, proto::Mapping>,
    strings: &mut Strings,
    module: &'a Module,
) -> usize {
    number(mappings, module, |index| proto::Mapping {
        id: index as u64 + 1,
        start: module.code.start,
        end: module.code.end,
        file_offset: module.file_offset,
        path: strings.of(&module.path),
        build_id: strings.of(module.build_id.as_deref().unwrap_or_default()),
        ..Default::default()
    })
}

impl<'a> Tables<'a> {
    fn sample(&mut self, sample: &'a Sample) -> proto::Sample {
        let calls = sample.site.stack.frames_from_caller().split_inclusive(|frame| !frame.is_inlined());
        let Site { live, allocated, .. } = sample.site;
        let values = [allocated.blocks, allocated.bytes, live.blocks, live.bytes];
        let source = (C_LABEL.0, (sample.site.source() == Source::C).then_some(C_LABEL.1));
        let labels = [(TAG_LABEL, sample.tag()), (TENSOR_LABEL, sample.tensor().map(|tensor| tensor.name())), source];
        let mut label = |key: &str, text: &str| proto::Label { text: self.strings.of(text), key: self.strings.of(key) };
        let labels = labels.into_iter().filter_map(|(key, text)| Some(label(key, text?))).collect();
        proto::Sample {
            locations: calls.map(|call| self.location(call)).collect(),
            values: values.map(|sum| sum.value.round() as i64).to_vec(),
            labels,
        }
    }

    /// `call` is the frames of one address, innermost first.
    fn location(&mut self, call: &'a [Frame]) -> u64 {
        let Self { home, strings, mappings, functions, locations } = self;
        let index = number(locations, Arc::as_ptr(&call[0].0).cast(), |index| {
            let line = |frame: &'a Frame| {
                let function = number(functions, (frame.function(), frame.file()), |index| proto::Function {
                    id: index as u64 + 1,
                    name: strings.of(&frame.full_function(*home).unwrap_or_default()),
                    system_name: strings.of(frame.function().unwrap_or_default()),
                    file: strings.of(frame.file().unwrap_or_default()),
                });
                proto::Line { function: function as u64 + 1, line: frame.line().unwrap_or(0).into() }
            };
            let lines = call.iter().filter(|frame| !frame.0.symbol.is_empty()).map(line).collect();
            let mapping = call[0].0.module.as_deref().map_or(0, |module| {
                let index = mapping(mappings, strings, module);
                // pprof resolves a mapping's addresses itself unless one of these flags is set. They stay off if
                // we have names but no lines, since pprof may find a file that has both.
                let mapping = &mut mappings[index];
                if call[0].line().is_some() {
                    (mapping.has_functions, mapping.has_files, mapping.has_lines) = (true, true, true);
                    mapping.has_inline_frames = true;
                }
                mapping.id
            });
            proto::Location { id: index as u64 + 1, mapping, address: call[0].0.address, lines }
        });
        index as u64 + 1
    }
}

impl Profile {
    /// Writes a gzipped pprof heap profile, with the four sample types of Go's
    /// and the labels `tag`, `tensor` and `source`. As in Go's, a stack starts at the code that asked for memory: the frames of
    /// `Vec` and its like are left out, if the profile has symbols.
    ///
    /// ```
    /// use heaptally::export::{Profile, Symbols};
    ///
    /// heaptally::install!();
    ///
    /// # fn main() -> std::io::Result<()> {
    /// let data = std::hint::black_box(vec![0_u8; 1 << 20]);
    /// let mut file = Vec::new();
    /// heaptally::snapshot().profile(Symbols::Resolve).write_pprof(&mut file)?;
    /// assert_eq!(Profile::from_pprof(&file)?.sites()[0].live_bytes().value, 1048576.0);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `writer`.
    pub fn write_pprof(&self, writer: impl Write) -> io::Result<()> {
        self.write_framed(writer, Framing::default())
    }

    pub(crate) fn write_framed(&self, writer: impl Write, framing: Framing) -> io::Result<()> {
        emit(writer, |out, _| {
            let mut gzip = GzEncoder::new(out, Compression::fast());
            gzip.write_all(&message(self, framing).encode_to_vec())?;
            gzip.try_finish()
        })
    }
}
