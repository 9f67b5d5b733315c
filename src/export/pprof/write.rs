//! A profile to its message. Ids count from 1.

use std::sync::Arc;

use super::{COMMENT_PREFIX, SAMPLE_TYPES, TAG_LABEL, TENSOR_LABEL, proto};
use crate::export::numbering::Numbering;
use crate::export::{Profile, Sample, since_epoch};
use crate::snapshot::{Frame, Program, Symbol};
use crate::sys::Module;

#[derive(Default)]
struct Strings(Numbering<String, Vec<u8>>);

impl Strings {
    fn of(&mut self, text: &str) -> u64 {
        self.0.number(text.to_owned(), |_| text.into()) as u64
    }

    fn value_type(&mut self, (name, unit): (&str, &str)) -> proto::ValueType {
        proto::ValueType { name: self.of(name), unit: self.of(unit) }
    }
}

#[derive(Default)]
struct Tables<'a> {
    strings: Strings,
    mappings: Numbering<&'a Module, proto::Mapping>,
    functions: Numbering<(Option<&'a str>, Option<&'a str>), proto::Function>,
    /// By the innermost frame, which belongs to one call.
    locations: Numbering<*const (), proto::Location>,
}

pub(super) fn message(profile: &Profile) -> proto::Profile {
    let mut tables = Tables::default();
    tables.strings.of("");
    // pprof takes the first mapping for the program.
    if let Some(program) = profile.program.modules.first() {
        mapping(&mut tables.mappings, &mut tables.strings, program);
    }
    let samples = profile.samples.iter().map(|sample| tables.sample(sample)).collect();
    let Tables { mut strings, mappings, functions, locations } = tables;
    proto::Profile {
        sample_types: SAMPLE_TYPES.map(|kind| strings.value_type(kind)).to_vec(),
        samples,
        mappings: mappings.rows,
        locations: locations.rows,
        functions: functions.rows,
        time_nanos: profile.date.map_or(0, |date| since_epoch(date).as_nanos() as i64),
        period_type: Some(strings.value_type(("space", "bytes"))),
        period: profile.period as i64,
        comments: comments(&profile.program).iter().map(|comment| strings.of(comment)).collect(),
        default_sample_type: strings.of("inuse_space"),
        strings: strings.0.rows,
    }
}

/// pprof prints comments above every report, unless they start with `#`.
fn comments(program: &Program) -> Vec<String> {
    let (home, crates) = (program.home(), &program.crates);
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
    mappings: &mut Numbering<&'a Module, proto::Mapping>,
    strings: &mut Strings,
    module: &'a Module,
) -> usize {
    mappings.number(module, |index| proto::Mapping {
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
        let calls = sample.frames().split_inclusive(|frame| !frame.is_inlined());
        let values = [sample.allocated.blocks, sample.allocated.bytes, sample.live.blocks, sample.live.bytes];
        let labels = [(TAG_LABEL, sample.tag()), (TENSOR_LABEL, sample.tensor().map(|tensor| tensor.name()))];
        proto::Sample {
            locations: calls.map(|call| self.location(call)).collect(),
            values: values.map(|sum| sum.value.round() as i64).to_vec(),
            labels: labels
                .into_iter()
                .filter_map(|(key, text)| {
                    Some(proto::Label { text: self.strings.of(text?), key: self.strings.of(key) })
                })
                .collect(),
        }
    }

    /// `call` is the frames of one address, innermost first.
    fn location(&mut self, call: &'a [Frame]) -> u64 {
        let Self { strings, mappings, functions, locations } = self;
        let index = locations.number(Arc::as_ptr(&call[0].0).cast(), |index| {
            let line = |frame: &'a Frame| {
                let function = functions.number((frame.function(), frame.file()), |index| proto::Function {
                    id: index as u64 + 1,
                    name: strings.of(frame.function().unwrap_or_default()),
                    file: strings.of(frame.file().unwrap_or_default()),
                });
                proto::Line { function: function as u64 + 1, line: frame.line().unwrap_or(0).into() }
            };
            let lines = call.iter().filter(|frame| frame.0.symbol != Symbol::default()).map(line).collect();
            let mapping = call[0].0.module.as_deref().map_or(0, |module| {
                let index = mapping(mappings, strings, module);
                // pprof resolves a mapping itself unless one of these is set. With names
                // and no lines, it may still find a file that has both.
                let mapping = &mut mappings.rows[index];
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
