//! Reads a pprof heap profile from any program. Nothing in the file is trusted.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use flate2::bufread::MultiGzDecoder;
use prost::Message;
use prost::encoding::WireType;

use super::{C_LABEL, COMMENT_PREFIX, TAG_LABEL, TENSOR_LABEL, proto, read_text};
use crate::engine::{Amount, Lazy, RecursionGuard, Source, guarded};
use crate::error::error_type;
use crate::export::protobuf::{ProtobufError, for_each_field};
use crate::export::stacks::StackReader;
use crate::model::{Profile, Sample, Site, TensorInfo};
use crate::symbols::{BuildPaths, Call, Program, Symbol, SymbolStore, UserCrates};
use crate::sys::Module;

error_type! {
    PprofError {
        Invalid(cause: io::Error) => InvalidData, "not a valid pprof profile: {cause}";
        BadGzip(cause: io::Error) => InvalidData, "the profile's gzip data is damaged: {cause}";
        TooLarge => InvalidData, "the profile expands to more than {} MiB", MAX_BYTES >> 20;
        TooMany(limit: usize, what: &'static str) => InvalidData, "it has more than {limit} {what}";
        TooMuchText => InvalidData, "the profile's names come to more than {} MiB", MAX_TEXT >> 20;
        Missing(what: &'static str, id: u64) => InvalidData, "the profile has no {what} {id}";
        NotHeap(types: Vec<String>) => InvalidData,
            "not a heap profile: its sample types are {types:?}, with no `inuse_space`";
        ValueCount(values: usize, types: usize) => InvalidData,
            "a sample has {values} values, and the profile has {types} sample types";
    }
}

const MAX_BYTES: u64 = 128 << 20;
/// The most entries of each kind: samples, locations, labels and so on.
const MAX_ENTRIES: usize = 1_000_000;
/// The most text that a profile may refer to. A short file could otherwise name one long string for every frame.
const MAX_TEXT: usize = 512 << 20;

/// The names that profilers give to each of our four values.
const NAMES: [&[&str]; 4] = [
    &["alloc_objects", "alloc_count", "allocations"],
    &["alloc_space", "alloc_bytes"],
    &["inuse_objects", "inuse_count", "objects"],
    &["inuse_space", "inuse_bytes", "space"],
];

impl Profile {
    /// Reads a heap profile from any program, gzipped or not: in pprof's protobuf, or in the text that Go, gperftools
    /// and jemalloc write.
    ///
    /// # Errors
    /// If it is damaged, is not a heap profile, is more than 128 MiB once
    /// expanded, or has more than a million samples, locations or functions.
    pub fn from_pprof(bytes: &[u8]) -> io::Result<Self> {
        Self::from_pprof_with(bytes, &mut SymbolStore::new(()))
    }

    /// As [`from_pprof`](Self::from_pprof), and takes the symbols that the file lacks from `symbols`.
    pub fn from_pprof_with(bytes: &[u8], symbols: &mut SymbolStore) -> io::Result<Self> {
        guarded(|guard| {
            let bytes = expand(bytes)?;
            if let Some(message) = read_text::parse(&bytes, MAX_ENTRIES) {
                return profile(guard, message?, symbols);
            }
            let decode = |()| Ok(proto::Profile::decode(&*bytes).map_err(ProtobufError::Decode)?);
            profile(guard, check_counts(&bytes).and_then(decode).map_err(PprofError::Invalid)?, symbols)
        })
    }
}

/// Unzips a gzipped profile. It finds the size in a first pass, so that a decompression bomb takes no memory.
fn expand(bytes: &[u8]) -> io::Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return if bytes.len() as u64 > MAX_BYTES { Err(PprofError::TooLarge.into()) } else { Ok(bytes.into()) };
    }
    let size =
        io::copy(&mut MultiGzDecoder::new(bytes).take(MAX_BYTES + 1), &mut io::sink()).map_err(PprofError::BadGzip)?;
    if size > MAX_BYTES {
        return Err(PprofError::TooLarge.into());
    }
    let mut expanded = Vec::new();
    expanded.try_reserve_exact(size as usize)?;
    MultiGzDecoder::new(bytes).read_to_end(&mut expanded).map_err(PprofError::BadGzip)?;
    Ok(expanded.into())
}

/// Refuses a profile with too many entries before decoding it, since an entry can take two bytes in the file and
/// a hundred in memory.
fn check_counts(message: &[u8]) -> io::Result<()> {
    let mut counts = [0_usize; 8];
    let mut count = |kind: usize| {
        counts[kind] += 1;
        let names = ["labels", "sample types", "samples", "mappings", "locations", "functions", "strings", "lines"];
        // A location has a line for each function that was inlined there, and a function has two strings.
        let limit = MAX_ENTRIES * if kind >= 6 { 4 } else { 1 };
        if counts[kind] > limit { Err(PprofError::TooMany(limit, names[kind]).into()) } else { Ok(()) }
    };
    for_each_field(message, |field| {
        if !(1..=6).contains(&field.number) || field.kind != WireType::LengthDelimited {
            return Ok(());
        }
        count(field.number as usize)?;
        match field.number {
            2 => for_each_field(field.value, |inner| if inner.number == 3 { count(0) } else { Ok(()) }),
            4 => for_each_field(field.value, |inner| if inner.number == 4 { count(7) } else { Ok(()) }),
            _ => Ok(()),
        }
    })
}

struct Strings {
    all: Vec<Vec<u8>>,
    bytes_used: std::cell::Cell<usize>,
}

impl Strings {
    fn get(&self, index: u64) -> io::Result<Cow<'_, str>> {
        let bytes = usize::try_from(index).ok().and_then(|index| self.all.get(index));
        let bytes = bytes.ok_or(PprofError::Missing("string number", index))?;
        self.bytes_used.set(self.bytes_used.get() + bytes.len());
        if self.bytes_used.get() > MAX_TEXT {
            return Err(PprofError::TooMuchText.into());
        }
        Ok(String::from_utf8_lossy(bytes))
    }

    fn unless_empty(&self, index: u64) -> io::Result<Option<String>> {
        Ok(Some(self.get(index)?.into_owned()).filter(|text| !text.is_empty()))
    }
}

/// Which of a sample's values holds each of ours.
fn columns(types: &[proto::ValueType], strings: &Strings) -> io::Result<[Option<usize>; 4]> {
    let names = types.iter().map(|kind| strings.get(kind.name)).collect::<io::Result<Vec<Cow<'_, str>>>>()?;
    let columns = NAMES.map(|known| names.iter().position(|name| known.contains(&&**name)));
    if columns[1].or(columns[3]).is_none() {
        return Err(PprofError::NotHeap(names.iter().take(8).map(ToString::to_string).collect()).into());
    }
    Ok(columns)
}

type Calls = HashMap<u64, Call>;

/// The program that wrote the profile, and the call for each location id.
fn program(message: &proto::Profile, strings: &Strings, symbols: &mut SymbolStore) -> io::Result<(Program, Calls)> {
    let (mut paths, mut crates) = (BuildPaths::default(), UserCrates::default());
    for &comment in &message.comments {
        let comment = strings.get(comment)?;
        match comment.strip_prefix('#').and_then(|rest| rest.strip_prefix(COMMENT_PREFIX)?.split_once('=')) {
            Some(("file", value)) => paths.file = value.to_owned(),
            Some(("package", value)) => paths.package = Some(value.to_owned()),
            Some(("workspace", value)) => paths.workspace = Some(value.to_owned()),
            Some(("source", value)) => paths.heaptally = Some(value.to_owned()),
            Some(("home", value)) => crates.home = Some(value.to_owned()),
            Some(("crate", value)) if crates.named.len() < 1000 => crates.named.push(value.to_owned()),
            _ => {}
        }
    }
    let is_ours = paths.heaptally.is_some();
    symbols.set_paths(&paths);
    let (mut program, mut modules) = (Program { paths, crates, modules: Vec::new() }, HashMap::new());
    for mapping in &message.mappings {
        let module = Arc::new(Module {
            path: strings.get(mapping.path)?.into_owned(),
            build_id: strings.unless_empty(mapping.build_id)?,
            code: mapping.start..mapping.end,
            file_offset: mapping.file_offset,
            // A profile does not give the bias. Assume that file offsets are addresses, which a `Symbolizer` can
            // correct.
            bias: mapping.start.wrapping_sub(mapping.file_offset),
        });
        program.modules.push(module.clone());
        modules.insert(mapping.id, module);
    }
    let mut calls = HashMap::new();
    let functions: HashMap<u64, &proto::Function> = message.functions.iter().map(|it| (it.id, it)).collect();
    for location in &message.locations {
        let symbol = |line: &proto::Line| {
            let function = functions.get(&line.function).ok_or(PprofError::Missing("function", line.function))?;
            let name = if is_ours && function.system_name != 0 { function.system_name } else { function.name };
            Ok(Symbol {
                missing: None,
                function: strings.unless_empty(name)?,
                file: strings.unless_empty(function.file)?,
                line: u32::try_from(line.line).ok().filter(|&line| line != 0),
            })
        };
        let stored = location.lines.iter().map(symbol).collect::<io::Result<_>>()?;
        calls.insert(location.id, symbols.call(location.address, modules.get(&location.mapping), stored));
    }
    Ok((program, calls))
}

fn profile(guard: &RecursionGuard, mut message: proto::Profile, symbols: &mut SymbolStore) -> io::Result<Profile> {
    let strings = Strings { all: std::mem::take(&mut message.strings), bytes_used: 0.into() };
    let columns = columns(&message.sample_types, &strings)?;
    let (program, calls) = program(&message, &strings, symbols)?;
    let (mut reader, mut samples) = (StackReader::new(guard, program, symbols), Vec::new());
    for proto::Sample { locations, values, labels } in message.samples {
        if values.len() != message.sample_types.len() {
            return Err(PprofError::ValueCount(values.len(), message.sample_types.len()).into());
        }
        let [allocations, allocated_bytes, blocks, bytes] = columns.map(|it| it.map_or(0.0, |it| values[it] as f64));
        let (live, allocated) = (Amount::exact(bytes, blocks), Amount::exact(allocated_bytes, allocations));
        let (mut source, mut tag, mut tensors) = (Source::Rust, None, Vec::new());
        let tensor = |name: String| TensorInfo::named(&name, "cpu");
        for label in labels {
            match &*strings.get(label.key)? {
                TAG_LABEL => tag = strings.unless_empty(label.text)?.map(Arc::from),
                TENSOR_LABEL => tensors = Vec::from_iter(strings.unless_empty(label.text)?.map(tensor)),
                key if key == C_LABEL.0 && strings.get(label.text)? == C_LABEL.1 => source = Source::C,
                _ => {}
            }
        }
        let stack = reader.stack(source, &locations, 0, |id| calls.get(&id))?;
        samples.push(Sample { site: Site { tensors, ..Site::new(&stack, live, allocated) }, tag });
    }
    let date = (message.time_nanos > 0).then(|| UNIX_EPOCH + Duration::from_nanos(message.time_nanos as u64));
    Ok(Profile { program: reader.program, samples, period: message.period.max(0) as u64, date, sites: Lazy::default() })
}
