//! No input makes a parser panic, hang or take much memory.

use std::io::{Cursor, Read, Write};

use flate2::Compression;
use heaptally::export::tensorflow::MemAllocatorStats;
use heaptally::export::{Profile, nd4j};

use crate::common::Case;
use crate::parsers::PARSERS;
use crate::{cases, fixture};

pub const CASES: &[Case] = cases![
    seeded_damage_is_refused_or_read,
    #[cfg(target_os = "linux")]
    huge_lengths_and_bombs_are_refused_within_256_mib,
];

fn valid_inputs(parser: &str) -> Vec<Vec<u8>> {
    match parser {
        "snapshot" => vec![fixture("json-v1/snapshot.json"), fixture("snapshot-v2.json")],
        "series" => vec![fixture("recording-v1/series.jsonl")],
        "pprof" => {
            let mut bare = Vec::new();
            flate2::read::GzDecoder::new(&fixture("heap.pb.gz")[..]).read_to_end(&mut bare).unwrap();
            vec![bare, fixture("text-profiles/go.txt"), fixture("text-profiles/jemalloc.txt")]
        }
        "tensorflow" => vec![b"\x08\x03\x10\x80\x08\x32\x02hi\x2d\x00\x00\x80\x3e\x3b\x08\x01\x3c".to_vec()],
        "nd4j" => vec![fixture("nd4j/sample.bin")],
        _ => vec![b"1.5 GiB".to_vec()],
    }
}

fn seeded_damage_is_refused_or_read() {
    heaptally::set_sampling(heaptally::Sampling::Off);
    let extremes: [&[u8]; 6] = [
        b"\xff\xff\xff\x7f",
        b"\0\0\0\0",
        b"18446744073709551615",
        b"1e308",
        b"-1",
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    ];
    let with_inputs = |(name, parse)| valid_inputs(name).into_iter().map(move |valid| (name, parse, valid));
    for (name, parse, valid) in PARSERS.into_iter().flat_map(with_inputs) {
        let (mut random, mut read) = (fastrand::Rng::with_seed(6), 0);
        parse(&valid).unwrap_or_else(|error| panic!("{name}: {error}"));
        for _ in 0..600 {
            let mut bytes = valid.clone();
            let (at, extreme) = (random.usize(..bytes.len()), extremes[random.usize(..extremes.len())]);
            let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            match random.u8(..5) {
                0 => bytes.truncate(at),
                1 => bytes[at] = random.u8(..),
                2 => bytes[at] ^= 1 << random.u8(..3),
                3 => drop(bytes.splice(at..at + digits, extreme.iter().copied())),
                _ => bytes[at..].iter_mut().zip(extreme).for_each(|(byte, new)| *byte = *new),
            }
            read += usize::from(parse(&bytes).is_ok());
        }
        assert!((1..600).contains(&read), "{name} read {read} of 600");
    }
}

#[cfg(target_os = "linux")]
fn huge_lengths_and_bombs_are_refused_within_256_mib() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    };
    let (bomb, empty_samples) = (gzip(&vec![0; 1 << 20]).repeat(2048), gzip(&b"\x12\0".repeat(1 << 19)).repeat(16));
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
    let cap = pages * 4096 + (256 << 20);
    // SAFETY: the pointer is to a temporary that outlives the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: cap, rlim_max: cap }) }, 0);
    let own_before = heaptally::overhead().own_bytes;
    heaptally::reset_peak();

    let refused = |result: std::io::Result<()>, cause: &str| {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    let two_gib = b"\x80\x80\x80\x80\x08";
    let field = [b"\x32", &two_gib[..], b"tail"].concat();
    refused(Profile::from_pprof(&bomb).map(drop), "expands to more than 128 MiB");
    refused(Profile::from_pprof(&empty_samples).map(drop), "more than 1000000 samples");
    refused(Profile::from_pprof(&gzip(&field)).map(drop), "field 6 is damaged, or runs past the end");
    refused(MemAllocatorStats::parse(&field).map(drop), "field 6");
    refused(MemAllocatorStats::read_delimited(&field[1..]).map(drop), "length is 2147483648 bytes");
    refused(nd4j::read_static(Cursor::new(b"\x7f\xff\xff\xff\0\0\0\0tail")).map(drop), "header's length is 2147483647");
    refused(
        nd4j::read_static(Cursor::new(b"\0\0\0\x04\x7f\xff\xff\xfftail")).map(drop),
        "content's length is 2147483647",
    );
    let stats = heaptally::stats();
    assert!(stats.peak_bytes_in_use - stats.bytes_in_use + heaptally::overhead().own_bytes < own_before + (8 << 20));
}
