//! Any pprof heap profile to a `Profile`. Nothing in the file is trusted.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use flate2::bufread::MultiGzDecoder;
use prost::Message;
use prost::encoding::WireType;

use super::{COMMENT_PREFIX, TAG_LABEL, TENSOR_LABEL, proto};
use crate::engine::own;
use crate::export::protobuf::each_field;
use crate::export::{Profile, Sample, invalid};
use crate::snapshot::estimate::{Amount, Sum};
use crate::snapshot::origin::{Crates, Home};
use crate::snapshot::{Program, Resolve, Symbol, TensorInfo};
use crate::sys::Module;

const MOST_BYTES: u64 = 128 << 20;
/// Of each kind: samples, locations, lines, labels and so on.
const MOST_ENTRIES: usize = 1_000_000;
/// A short file could otherwise name one long string for every frame.
const MOST_TEXT: usize = 512 << 20;

/// The names that profilers give to each of our four values.
const NAMES: [&[&str]; 4] = [
    &["alloc_objects", "alloc_count", "allocations"],
    &["alloc_space", "alloc_bytes"],
    &["inuse_objects", "inuse_count", "objects"],
    &["inuse_space", "inuse_bytes", "space"],
];

/// [`Profile::from_pprof`], with a source for the symbols that the file lacks.
pub fn read_profile(bytes: &[u8], resolve: Resolve<'_>) -> io::Result<Profile> {
    own(|| {
        let bytes = expand(bytes)?;
        let broken = |error: &dyn std::fmt::Display| invalid(format_args!("not a valid pprof profile: {error}"));
        check_counts(&bytes).map_err(|error| broken(&error))?;
        profile(proto::Profile::decode(&*bytes).map_err(|error| broken(&error))?, resolve)
    })
}

/// Measures before it keeps anything, so that a bomb takes no memory.
fn expand(bytes: &[u8]) -> io::Result<Cow<'_, [u8]>> {
    let too_large = || invalid(format_args!("the profile expands to more than {} MiB", MOST_BYTES >> 20));
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return if bytes.len() as u64 > MOST_BYTES { Err(too_large()) } else { Ok(bytes.into()) };
    }
    let damaged = |error: io::Error| invalid(format_args!("the profile's gzip data is damaged: {error}"));
    let size = io::copy(&mut MultiGzDecoder::new(bytes).take(MOST_BYTES + 1), &mut io::sink()).map_err(damaged)?;
    if size > MOST_BYTES {
        return Err(too_large());
    }
    let mut expanded = Vec::new();
    expanded.try_reserve_exact(size as usize)?;
    MultiGzDecoder::new(bytes).read_to_end(&mut expanded).map_err(damaged)?;
    Ok(expanded.into())
}

/// An entry takes two bytes in the file and up to a hundred in memory.
fn check_counts(message: &[u8]) -> io::Result<()> {
    let mut counts = [0_usize; 8];
    let mut count = |kind: usize| {
        counts[kind] += 1;
        let names = ["labels", "sample types", "samples", "mappings", "locations", "functions", "strings", "lines"];
        // A location has a line for each function that was inlined there, and a function has two strings.
        let most = MOST_ENTRIES * if kind >= 6 { 4 } else { 1 };
        if counts[kind] > most { Err(invalid(format_args!("it has more than {most} {}", names[kind]))) } else { Ok(()) }
    };
    each_field(message, |field| {
        if !(1..=6).contains(&field.number) || field.kind != WireType::LengthDelimited {
            return Ok(());
        }
        count(field.number as usize)?;
        match field.number {
            2 => each_field(field.value, |inner| if inner.number == 3 { count(0) } else { Ok(()) }),
            4 => each_field(field.value, |inner| if inner.number == 4 { count(7) } else { Ok(()) }),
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
        let bytes = bytes.ok_or_else(|| invalid(format_args!("the profile has no string number {index}")))?;
        self.bytes_used.set(self.bytes_used.get() + bytes.len());
        if self.bytes_used.get() > MOST_TEXT {
            return Err(invalid(format_args!("the profile's names come to more than {} MiB", MOST_TEXT >> 20)));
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
        let names = &names[..names.len().min(8)];
        return Err(invalid(format_args!("not a heap profile: its sample types are {names:?}, with no `inuse_space`")));
    }
    Ok(columns)
}

fn program(message: &proto::Profile, strings: &Strings, resolve: Resolve<'_>) -> io::Result<Program> {
    let (mut home, mut crates) = (Home::default(), Crates::default());
    for &comment in &message.comments {
        let comment = strings.get(comment)?;
        match comment.strip_prefix('#').and_then(|rest| rest.strip_prefix(COMMENT_PREFIX)?.split_once('=')) {
            Some(("file", value)) => home.file = value.to_owned(),
            Some(("package", value)) => home.package = Some(value.to_owned()),
            Some(("workspace", value)) => home.workspace = Some(value.to_owned()),
            Some(("source", value)) => home.heaptally = Some(value.to_owned()),
            Some(("home", value)) => crates.home = Some(value.to_owned()),
            Some(("crate", value)) if crates.named.len() < 1000 => crates.named.push(value.to_owned()),
            _ => {}
        }
    }
    let (mut program, mut modules) = (Program::new(home, crates, Vec::new()), HashMap::new());
    for mapping in &message.mappings {
        let module = Arc::new(Module {
            path: strings.get(mapping.path)?.into_owned(),
            build_id: strings.unless_empty(mapping.build_id)?,
            code: mapping.start..mapping.end,
            file_offset: mapping.file_offset,
            // Without the file itself, an offset in it is the nearest thing to an address in it.
            bias: mapping.start.wrapping_sub(mapping.file_offset),
        });
        program.modules.push(module.clone());
        modules.insert(mapping.id, module);
    }
    let functions: HashMap<u64, &proto::Function> = message.functions.iter().map(|it| (it.id, it)).collect();
    for location in &message.locations {
        let symbol = |line: &proto::Line| {
            let unknown = || invalid(format_args!("the profile has no function {}", line.function));
            let function = functions.get(&line.function).ok_or_else(unknown)?;
            Ok(Symbol {
                function: strings.unless_empty(function.name)?,
                file: strings.unless_empty(function.file)?,
                line: u32::try_from(line.line).ok().filter(|&line| line != 0),
            })
        };
        let symbols = location.lines.iter().map(symbol).collect::<io::Result<_>>()?;
        program.add_call(location.id, location.address, modules.get(&location.mapping), symbols, resolve);
    }
    Ok(program)
}

fn profile(mut message: proto::Profile, resolve: Resolve<'_>) -> io::Result<Profile> {
    let strings = Strings { all: std::mem::take(&mut message.strings), bytes_used: 0.into() };
    let columns = columns(&message.sample_types, &strings)?;
    let program = Arc::new(program(&message, &strings, resolve)?);
    let (mut samples, mut frames) = (Vec::new(), 0);
    for proto::Sample { locations, values, labels } in message.samples {
        if values.len() != message.sample_types.len() {
            let (values, types) = (values.len(), message.sample_types.len());
            return Err(invalid(format_args!(
                "a sample has {values} values, and the profile has {types} sample types"
            )));
        }
        let [allocated_blocks, allocated_bytes, blocks, bytes] =
            columns.map(|column| Sum { value: column.map_or(0.0, |column| values[column] as f64), variance: 0.0 });
        let mut sample = Sample {
            stack: program.stack(locations, &mut frames)?,
            tag: None,
            tensor: None,
            live: Amount { bytes, blocks },
            allocated: Amount { bytes: allocated_bytes, blocks: allocated_blocks },
        };
        for label in labels {
            match &*strings.get(label.key)? {
                TAG_LABEL => sample.tag = strings.unless_empty(label.text)?.map(Arc::from),
                TENSOR_LABEL => sample.tensor = strings.unless_empty(label.text)?.as_deref().map(TensorInfo::named),
                _ => {}
            }
        }
        samples.push(sample);
    }
    let date = (message.time_nanos > 0).then(|| UNIX_EPOCH + Duration::from_nanos(message.time_nanos as u64));
    Ok(Profile { program, samples, period: message.period.max(0) as u64, date, sites: OnceLock::new() })
}
