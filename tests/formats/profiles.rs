//! JSON, pprof and flame graphs.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use heaptally::export::{Measure, Profile, Symbols};
use heaptally::tensor::{self, External, Handle};
use heaptally::{Logger, Sampling, Site, Snapshot};
use serde_json::{Value, json};

use crate::common::project::{ROOT, line_of, scratch};
use crate::common::{Case, HOSTILE, at_line, browse, output};
use crate::{block, cases, fixture};

pub const CASES: &[Case] = cases![
    a_snapshot_reads_back_whole,
    writing_addresses_resolves_nothing_and_counts_nothing,
    version_1_files_still_read_and_later_ones_are_refused,
    the_version_2_snapshot_reads,
    text_profiles_are_scaled_up_from_their_samples,
    pprof_reads_back_and_diffs,
    folded_stacks_have_one_line_each,
    go_pprof_returns_our_numbers => needs("Go"),
    we_read_what_go_writes => needs("Go"),
    a_browser_shows_the_flame_graph_as_text => needs("Chromium and Node.js"),
];

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    bytes
}

const HOARD_LINE: u32 = line!() + 4;

/// 3 MiB under a tag and a label, and 5 MiB that are freed.
fn hoard() -> Vec<u8> {
    let [kept, _] = [3, 5].map(|mib| heaptally::tag(HOSTILE, || block!(mib << 20)));
    tensor::label(&kept, HOSTILE);
    kept
}

fn figures(sites: &[Site]) -> Vec<String> {
    let describe =
        |site: &Site| format!("{site:#} {:?} {:?} {:?}", site.allocated_bytes(), site.oldest_age(), site.location());
    let mut figures: Vec<String> = sites.iter().map(describe).collect();
    figures.sort();
    figures
}

fn a_snapshot_reads_back_whole() {
    heaptally::set_sampling(Sampling::Every(4096));
    let mut random = fastrand::Rng::with_seed(1);
    let mut blocks: Vec<Vec<u8>> = (0..2000).map(|_| block!(random.usize(1..3000))).collect();
    blocks.truncate(1000);
    let _kept = (hoard(), External::new("cuda:0", 77, HOSTILE), Handle::new("options"));
    std::thread::Builder::new().name("a\"b\n;<i>".into()).spawn(|| drop(block!(9))).unwrap().join().unwrap();
    for ours in [heaptally::snapshot(), heaptally::peak_snapshot().unwrap()] {
        let json = written(|out| ours.write_json(out, Symbols::Resolve));
        let read = Snapshot::from_json(&json).unwrap();
        let parts = |it: &Snapshot| {
            let histograms = [it.sizes(), it.lifetimes(), &it.ages()].map(|it| it.buckets().collect::<Vec<_>>());
            let lists = (it.threads(), it.devices(), it.tags(), it.buffers(), it.external(), it.handles());
            format!(
                "{it:.1} {:?} {lists:?} {histograms:?}",
                (it.stats(), it.sampling(), it.overhead(), it.share_of_peak())
            )
        };
        assert_eq!((parts(&read), figures(read.all_sites())), (parts(&ours), figures(ours.all_sites())));
        assert_eq!(at_line(read.sites(), HOARD_LINE)[0].tensors()[0].name(), HOSTILE);
        assert!(
            read.diff(&ours).sites().is_empty()
                && written(|out| read.write_json(out, Symbols::Later)).len() == json.len()
        );
    }
}

fn writing_addresses_resolves_nothing_and_counts_nothing() {
    let (_kept, mut json, mut pprof) = (hoard(), Vec::with_capacity(1 << 20), Vec::with_capacity(1 << 20));
    let (before, snapshot) = (heaptally::stats(), heaptally::snapshot());
    snapshot.write_json(&mut json, Symbols::Later).unwrap();
    snapshot.profile(Symbols::Later).write_pprof(&mut pprof).unwrap();
    assert_eq!((heaptally::stats(), heaptally::overhead().symbol_bytes), (before, 0));
    let read = Snapshot::from_json(&json).unwrap();
    let (theirs, ours) = (read.buffers()[0].frames().last().unwrap(), snapshot.buffers()[0].frames().last().unwrap());
    assert_eq!((theirs.function(), theirs.module(), theirs.offset()), (None, ours.module(), ours.offset()));
}

/// The names of an object's fields, and of those within.
fn fields(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(object) => object.iter().flat_map(|(name, it)| fields(it, &format!("{path}.{name}"))).collect(),
        Value::Array(items) => items.first().map_or_else(Vec::new, |first| fields(first, path)),
        _ => vec![path.to_owned()],
    }
}

fn version_1_files_still_read_and_later_ones_are_refused() {
    let json = String::from_utf8(fixture("json-v1/snapshot.json")).unwrap();
    let snapshot = Snapshot::from_json(json.as_bytes()).unwrap();
    assert_eq!(
        format!("{:.0}", snapshot.sites()[0]),
        "3.0 MiB in 1 block  weights f32[768, 1024]\n    at main::{{closure}} (src/main.rs:9)"
    );
    assert_eq!(
        (snapshot.external()[0].size(), snapshot.handles().len(), &*snapshot.tags()[0].name),
        (4096, 1, "model")
    );
    let later = Snapshot::from_json(json.replace("\"version\":1", "\"version\":3").as_bytes()).unwrap_err();
    assert!(later.to_string().contains("of version 3"), "{later}");

    let (_kept, report) =
        ((hoard(), External::new("cuda:0", 1, "x"), Handle::new("y")), Logger::every(Duration::MAX).report());
    for (name, json) in
        [("stats", written(|out| report.stats().write_json(out))), ("report", written(|out| report.write_json(out)))]
    {
        let [old, new] = [fixture(&format!("json-v1/{name}.json")), json]
            .map(|json| serde_json::from_slice::<Value>(&json).unwrap());
        let lost: Vec<String> =
            fields(&old, "").into_iter().filter(|field| !fields(&new, "").contains(field)).collect();
        assert!(lost.is_empty() && new["format"] == old["format"], "{name} lost {lost:?}");
        assert_eq!(new.get("stats").unwrap_or(&new)["bytes_in_use"], report.stats().bytes_in_use);
        assert!(name == "stats" || [&new["tags"][0]["name"], &new["details"][0]["tensors"][0]["name"]] == [HOSTILE; 2]);
    }
}

fn the_version_2_snapshot_reads() {
    let snapshot = Snapshot::from_json(&fixture("snapshot-v2.json")).unwrap();
    let site = &snapshot.sites()[1];
    assert_eq!(format!("{site:.0}"), "732.4 KiB in 30000 blocks\n    at main (src/main.rs:5)");
    assert!(snapshot.buffers().len() < 100 && site.frames().last() == snapshot.sites()[0].frames().last());
}

/// A block of `size` bytes was sampled with the chance `1 - exp(-size / 512 KiB)`.
fn text_profiles_are_scaled_up_from_their_samples() {
    let [go, jemalloc] = ["go", "jemalloc"].map(|name| fixture(&format!("text-profiles/{name}.txt")));
    let from_windows = format!("\u{feff}{}", String::from_utf8_lossy(&go).replace('\n', "\r\n"));
    for (text, place) in [(&go[..], "hoard"), (from_windows.as_bytes(), "main.go:12"), (&jemalloc, "server+0x5121")] {
        let profile = Profile::from_pprof(text).unwrap();
        assert_eq!(Vec::from_iter(profile.sites().iter().map(|it| it.live_bytes().value)), [1_212_696.0, 1_049_088.0]);
        assert!(profile.sites()[0].frames()[0].to_string().contains(place), "{profile:#}");
    }
    let damaged = Profile::from_pprof(b"heap_v2/1\n@ 0x1\n  t*: many").unwrap_err();
    assert!(damaged.to_string().contains("line 3"), "{damaged}");
}

fn pprof_reads_back_and_diffs() {
    let profile = || {
        Profile::from_pprof(&written(|out| heaptally::snapshot().profile(Symbols::Resolve).write_pprof(out))).unwrap()
    };
    let (earlier, _kept, later) = (profile(), hoard(), profile());
    let site = at_line(later.sites(), HOARD_LINE)[0];
    assert_eq!(
        [site.live_bytes(), site.allocated_bytes(), site.allocated_blocks()].map(|it| it.value),
        [3145728.0, 8388608.0, 2.0]
    );
    let frames = |site: &Site| site.frames().iter().map(|it| format!("{it} {}", it.is_inlined())).collect::<Vec<_>>();
    assert!(frames(&heaptally::snapshot().sites()[0]).ends_with(&frames(site)));
    assert_eq!(site.frames().first(), site.location(), "the frames of `Vec` are left out");
    let sample = later.samples().iter().find(|sample| sample.tag() == Some(HOSTILE)).unwrap();
    assert_eq!((sample.tensor().unwrap().name(), sample.live_blocks().value), (HOSTILE, 1.0));
    assert_eq!(earlier.diff(&later).sites().last().unwrap().live_bytes().value, -3145728.0);
    assert!(later.diff(&later).samples().is_empty());
}

fn folded_stacks_have_one_line_each() {
    heaptally::set_sampling(Sampling::Off);
    let (_kept, profile) = (hoard(), heaptally::snapshot().profile(Symbols::Resolve));
    let folded = String::from_utf8(written(|out| profile.write_folded(out, Measure::LiveBytes))).unwrap();
    let (stack, size) = folded.strip_suffix('\n').unwrap().rsplit_once(' ').unwrap();
    let frames: Vec<&str> = stack.split(';').collect();
    assert_eq!((folded.lines().count(), size, frames.len()), (1, "3145728", profile.sites()[0].frames().len() + 2));
    assert!(
        frames[0].starts_with("tag \"</script>") && frames.last().unwrap().starts_with("tensor \"</script>"),
        "{folded}"
    );
    assert!(written(|out| profile.write_folded(out, Measure::AllocatedBytes)).ends_with(b" 8388608\n"));
}

fn go_pprof_returns_our_numbers() {
    heaptally::set_sampling(Sampling::Off);
    let (_kept, file) = (hoard(), scratch("go-pprof").join("heap.pb.gz"));
    for symbols in [Symbols::Later, Symbols::Resolve] {
        heaptally::snapshot().profile(symbols).write_pprof(File::create(&file).unwrap()).unwrap();
        let pprof = |args: &str| {
            output(Command::new("go").args(["tool", "pprof"]).args(args.split(' ')).arg(&file)).ok().stdout
        };
        for (kind, total) in
            [("inuse_space", "3145728B"), ("alloc_space", "8388608B"), ("inuse_objects", "1"), ("alloc_objects", "2")]
        {
            let top = pprof(&format!(
                "-top -lines -sample_index={kind}{}",
                if total.ends_with('B') { " -unit=B" } else { "" }
            ));
            let ours = top.lines().find(|line| line.contains(&format!("profiles.rs:{HOARD_LINE}"))).expect(&top);
            assert_eq!(ours.split_whitespace().nth(3), Some(total), "{top}");
            assert!(top.contains("Build ID: ") && !top.contains("heaptally.package"), "{top}");
        }
        assert_eq!(pprof("-tags").matches(HOSTILE).count(), 2);
    }
    let top = output(Command::new("go").args(["tool", "pprof", "-top"]).arg(&file)).ok().stdout;
    let first = top.split_once("cum%\n").unwrap().1.lines().next().unwrap();
    assert!(first.trim_start().starts_with("3MB   100%") && first.contains(" formats::profiles::hoard"), "{top}");
}

fn we_read_what_go_writes() {
    let (source, file) = (format!("{ROOT}/tests/fixtures/readers/heap.go"), scratch("go-heap").join("heap"));
    let line = line_of(&std::fs::read_to_string(&source).unwrap(), "// the line");
    for form in ["binary", "text"] {
        let out = File::create(&file).unwrap();
        assert!(Command::new("go").args(["run", &source, form]).stdout(out).status().unwrap().success());
        let profile = Profile::from_pprof(&std::fs::read(&file).unwrap()).unwrap();
        let site = &profile.sites()[0];
        assert_eq!((site.live_bytes().value, site.live_blocks().value), (67108864.0, 64.0));
        assert_eq!((site.frames()[0].function(), site.frames()[0].line()), (Some("main.hoard"), Some(line as u32)));
        assert_eq!(site.location(), site.frames().first());
    }
}

fn a_browser_shows_the_flame_graph_as_text() {
    let (_kept, file) = (hoard(), scratch("svg").join("flame.svg"));
    heaptally::snapshot()
        .profile(Symbols::Resolve)
        .write_flame_graph(File::create(&file).unwrap(), Measure::LiveBytes)
        .unwrap();
    let seen = browse(&file, "");
    assert_eq!([&seen["errors"], &seen["requests"], &seen["images"]], [&json!([]), &json!([]), &json!(0)]);
    let is_ours = |title: &str| title.starts_with("tensor \"</script><img src=x") && title.contains("(3,145,728 bytes");
    assert!(seen["texts"].as_array().unwrap().iter().any(|title| is_ours(title.as_str().unwrap())), "{seen}");
}
