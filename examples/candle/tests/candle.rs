use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{VarBuilder, VarMap};
use heaptally::tensor::{self, Monitor, Outcome, Statistic, Timeline, Value, Watch};
use heaptally::{Logger, Report, Sampling, Steady};
use heaptally_candle_examples::embedder::{DEFAULT_MODEL, Embedder, model_file};
use heaptally_candle_examples::trainer::Trainer;
use serde_json::json;

heaptally::install!();

// The attribute gives each of these a process of its own. The allowance is for
// those that look at the heap themselves, and are not checked for leaks.

/// Trains at a fixed pace, with a report every five steps. Also gives the true bytes a step.
fn paced(fixed: bool) -> (Vec<Report>, f64) {
    heaptally::set_sampling(Sampling::default());
    let (mut trainer, mut logger) = (Trainer::new(fixed).unwrap(), Logger::every(Duration::MAX));
    trainer.train_step().unwrap();
    logger.report();
    let (before, mut reports) = (heaptally::stats().bytes_in_use, Vec::with_capacity(20));
    for step in 1..=100 {
        let started = Instant::now();
        trainer.train_step().unwrap();
        std::thread::sleep(PACE.saturating_sub(started.elapsed()));
        reports.extend((step % 5 == 0).then(|| logger.report()));
    }
    (reports, (heaptally::stats().bytes_in_use as f64 - before as f64) / 100.0)
}

const PACE: Duration = Duration::from_millis(60);

#[heaptally::test(once, max_leak = "1 GiB")]
fn the_first_suspect_is_the_training_step_at_the_true_rate() {
    let (reports, truth) = paced(false);
    let report = &reports[19];
    let suspect = &report.suspects()[0];
    // A busy machine changes the pace, so take it from the time that the rate
    // is of: the last two thirds, up to the report before.
    let end = reports[18].elapsed();
    let first = (0..18).min_by_key(|&index| reports[index].elapsed().abs_diff(end / 3)).unwrap();
    let seconds_per_step = (end - reports[first].elapsed()).as_secs_f64() / (5 * (18 - first)) as f64;
    let per_step = suspect.bytes_per_second().value * seconds_per_step;
    println!("{per_step:.0} bytes a step against {truth:.0}\n{report}");
    assert!(suspect.location().unwrap().function().unwrap().ends_with("train_step"));
    assert!((per_step / truth - 1.0).abs() < 0.1);
    let operations: Vec<&str> = suspect.parts().iter().filter_map(|part| part.operation()?.function()).collect();
    assert!(
        ["forward", "relu"].iter().all(|name| operations.iter().any(|operation| operation.contains(name))),
        "{operations:?}"
    );
}

#[heaptally::test(once, max_leak = "1 GiB")]
fn fixed_there_is_no_suspect() {
    assert!(paced(true).0.iter().all(|report| report.suspects().is_empty()));
}

#[test]
fn assert_steady_agrees() {
    let [mut leaking, mut fixed] = [false, true].map(|fixed| Trainer::new(fixed).unwrap());
    heaptally::assert_steady(|| fixed.train_step().unwrap());
    let leak = Steady::new().check(|| leaking.train_step().unwrap()).unwrap_err();
    assert!(leak.bytes_per_run() > 1e6 && leak.to_string().contains("src/trainer.rs"), "{leak}");
}

#[heaptally::test]
#[should_panic(expected = "src/trainer.rs")]
fn the_attribute_fails_the_leaking_step() {
    static TRAINER: LazyLock<Mutex<Trainer>> = LazyLock::new(|| Mutex::new(Trainer::new(false).unwrap()));
    TRAINER.lock().unwrap().train_step().unwrap();
}

#[heaptally::test]
fn the_attribute_passes_the_fixed_step() {
    static TRAINER: LazyLock<Mutex<Trainer>> = LazyLock::new(|| Mutex::new(Trainer::new(true).unwrap()));
    TRAINER.lock().unwrap().train_step().unwrap();
}

#[heaptally::test(once, max_leak = "1 GiB")]
fn the_owner_is_the_vec_of_losses() {
    heaptally::track_retainers();
    let mut trainer = Trainer::new(false).unwrap();
    (0..40).for_each(|_| trainer.train_step().unwrap());
    let (held, before) = (heaptally::retainers().unwrap(), heaptally::stats().bytes_in_use);
    trainer.forget_losses();
    let (owner, freed) = (&held.owners()[0], before - heaptally::stats().bytes_in_use);
    println!("{} of {freed} bytes\n{held}", owner.retained_bytes());
    let push = include_str!("../src/trainer.rs").lines().position(|line| line.contains("losses.push")).unwrap() + 1;
    assert!(owner.chain().to_string().ends_with(&format!(" → Vec (src/trainer.rs:{push})")));
    assert!(owner.retained_bytes().abs_diff(freed) <= freed / 100);
    assert!(owner.sites().iter().any(|site| site.tensors().iter().any(|tensor| tensor.name() == "batch")));
}

fn labels() -> BTreeMap<String, u64> {
    tensor::live().iter().map(|buffer| (buffer.tensor().unwrap().name().to_owned(), buffer.size())).collect()
}

#[heaptally::test(once, max_leak = "1 GiB")]
fn labelled_weights_are_those_of_the_safetensors_header() {
    let file = std::fs::read(model_file(DEFAULT_MODEL, "model.safetensors").unwrap()).unwrap();
    let header_len = u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let header: BTreeMap<String, serde_json::Value> = serde_json::from_slice(&file[8..8 + header_len]).unwrap();
    // `BertModel` loads neither the pooler nor the table of positions.
    let loaded = header.into_iter().filter(|(name, _)| {
        !["__metadata__", "pooler.", "embeddings.position_ids"].iter().any(|other| name.starts_with(other))
    });
    let size = |entry: &serde_json::Value| {
        entry["data_offsets"][1].as_u64().unwrap() - entry["data_offsets"][0].as_u64().unwrap()
    };
    let expected: BTreeMap<String, u64> = loaded.map(|(name, entry)| (name, size(&entry))).collect();

    let embedder = Embedder::load(DEFAULT_MODEL).unwrap();
    assert_eq!(labels(), expected);
    println!("{} bytes in {} tensors", expected.values().sum::<u64>(), expected.len());
    let rows =
        embedder.embed(&["The cat sat on the mat.", "A kitten rests on a rug.", "Interest rates rose."]).unwrap();
    let similarity = rows.matmul(&rows.t().unwrap()).unwrap().to_vec2::<f32>().unwrap();
    assert!(similarity[0][1] > similarity[0][2] + 0.3, "{similarity:?}");
    drop(embedder);
    assert!(labels().is_empty());
}

#[heaptally::test]
fn shared_storage_counts_once_and_a_view_shows_what_it_pins() -> candle_core::Result<()> {
    let whole = Tensor::zeros((1024, 256), DType::F32, &Device::Cpu)?;
    let row = whole.narrow(0, 7, 1)?;
    for (tensor, name) in [(&whole, "whole"), (&whole.clone(), "clone"), (&whole.t()?, "transposed"), (&row, "row")] {
        assert_eq!(tensor::label(tensor, name), Outcome::Labelled);
    }
    drop(whole);
    let [buffer] = &tensor::live()[..] else { panic!() };
    assert_eq!((buffer.size(), buffer.tensor().unwrap().view_bytes()), (1 << 20, Some(1024)));
    assert_eq!(buffer.tensor().unwrap().to_string(), "row f32[1, 256] (a view of 1.0 KiB that pins 1.0 MiB)");
    drop(row);

    let mut trainer = Trainer::new(true)?;
    trainer.train_step()?;
    assert_eq!((labels().len(), labels()["net.head.bias"], labels()["net.second.weight"]), (6, 4, 256 * 256 * 4));
    Ok(())
}

#[heaptally::test]
fn quantised_weights_and_guards_have_their_bytes() -> candle_core::Result<()> {
    use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
    let weights = Tensor::ones((64, 256), DType::F32, &Device::Cpu)?;
    let quantised = QTensor::quantize(&weights, GgmlDType::Q4_0)?;
    let bytes = quantised.storage_size_in_bytes() as u64;
    assert_eq!(tensor::label(&quantised, "q"), Outcome::Labelled);
    assert_eq!(tensor::live()[0].tensor().unwrap().to_string(), "q q4_0[64, 256]");
    let layer = QMatMul::from_qtensor(quantised)?;
    assert_eq!((tensor::label(&layer, "layer"), labels()), (Outcome::Labelled, [("layer".into(), bytes)].into()));
    drop(layer);

    let _guard = tensor::External::of_candle(&weights, "weights");
    let [buffer] = &tensor::live()[..] else { panic!() };
    assert_eq!((buffer.size(), buffer.tensor().unwrap().to_string()), (65_536, "weights f32[64, 256]".into()));
    Ok(())
}

#[heaptally::test]
fn wrapped_modules_report_to_a_monitor_and_a_timeline() -> candle_core::Result<()> {
    let (variables, timeline) = (VarMap::new(), Timeline::new());
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    let monitor = Monitor::new(1, r".*(put|bias)", Statistic::Bytes)?;
    let probe = monitor.install("net", Watch::InputsAndOutputs);
    probe.parameters(variables.clone());
    let layer = |name: &str, inputs, outputs| {
        candle_nn::linear(inputs, outputs, builder.pp(name)).map(|layer| timeline.wrap(name, probe.wrap(name, layer)))
    };
    let (stem, wide, narrow) = (layer("stem", 2, 3)?, layer("wide", 3, 500)?, layer("narrow", 3, 1)?);

    monitor.tic();
    let features = stem.forward(&Tensor::ones((100, 2), DType::F32, &Device::Cpu)?)?;
    tensor::label(&wide.forward(&features)?, "output");
    narrow.forward(&features)?;
    assert!(tensor::live().is_empty(), "nothing keeps the output alive");
    let readings: Vec<(String, Value)> =
        monitor.toc().into_iter().map(|reading| (reading.name, reading.value)).collect();
    let expected = [
        ("stem.input", 800),
        ("stem.output", 1200),
        ("wide.input", 1200),
        ("wide.output", 200_000),
        ("narrow.input", 1200),
        ("narrow.output", 400),
    ];
    let expected = expected.into_iter().chain([("narrow.bias", 4), ("stem.bias", 12), ("wide.bias", 2000)]);
    assert_eq!(
        readings,
        expected.map(|(name, bytes)| (format!("net.{name}"), Value::Bytes(bytes))).collect::<Vec<_>>()
    );
    assert_eq!(
        timeline.traces().into_iter().map(|trace| trace.dependencies).collect::<Vec<_>>(),
        [vec![], vec![0], vec![0]]
    );
    assert_eq!(timeline.summary().peak_node().unwrap().operation, "wide");
    Ok(())
}

const NUMPY: &str = "import json, sys, numpy as np
np.seterr(all='ignore')
for line in sys.stdin:
    x, ours = json.loads(line)
    x = np.array([float(v) for v in x])
    finite = x[np.isfinite(x)]
    counts, edges = np.histogram(finite, 7)
    theirs = [[np.abs(x).mean()], [np.sqrt((x * x).mean())], [x.min(), x.max()], [np.isnan(x).sum(), np.isinf(x).sum()], [edges[0], edges[-1], *counts]]
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose([float(v) for v in a], b, rtol=1e-12, equal_nan=True)
    print('ok')";

#[test]
fn statistics_match_numpy() -> candle_core::Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let numbers: Vec<f64> = (0..600).map(|_| 200.0 * random.f64() - 50.0).collect();
    let base = Tensor::from_vec(numbers, (20, 30), &Device::Cpu)?;
    let mut tensors = vec![
        Tensor::new(&[1.0, f64::NAN, f64::INFINITY, -3.0], &Device::Cpu)?,
        Tensor::new(&[f32::NEG_INFINITY, 2.0], &Device::Cpu)?,
    ];
    for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16, DType::I64, DType::U32, DType::U8] {
        let whole = base.to_dtype(dtype)?;
        tensors.extend([
            whole.t()?.narrow(0, 3, 9)?,
            whole.narrow(0, 5, 2)?,
            whole.get(1)?.get(1)?.broadcast_as((2, 3))?,
            whole,
        ]);
    }
    let statistics =
        [Statistic::MeanAbs, Statistic::Rms, Statistic::MinMax, Statistic::NonFinite, Statistic::Histogram(7)];
    let texts = |numbers: Vec<f64>| numbers.iter().map(|number| format!("{number:?}")).collect::<Vec<_>>();
    let mut python =
        Command::new("python3").args(["-c", NUMPY]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    for tensor in &tensors {
        let numbers = tensor.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
        let ours = statistics.each_ref().map(|statistic| {
            let value = statistic.of(tensor);
            assert_eq!(format!("{value:?}"), format!("{:?}", statistic.of(&numbers)), "a slice gives the same");
            texts(match value {
                Value::Scalar(value) => vec![value],
                Value::Range { min, max } => vec![min, max],
                Value::NonFinite { nan, infinite } => vec![nan as f64, infinite as f64],
                Value::Histogram { min, max, counts } => {
                    [min, max].into_iter().chain(counts.iter().map(|&count| count as f64)).collect()
                }
                other => panic!("{other:?}"),
            })
        });
        writeln!(python.stdin.as_mut().unwrap(), "{}", json!([texts(numbers), ours]))?;
    }
    assert_eq!(String::from_utf8_lossy(&python.wait_with_output()?.stdout), "ok\n".repeat(tensors.len()));
    let empty = base.narrow(1, 0, 0)?;
    assert_eq!(
        statistics.map(|statistic| statistic.of(&empty)),
        [Value::Empty, Value::Empty, Value::Empty, Value::NonFinite { nan: 0, infinite: 0 }, Value::Empty]
    );
    Ok(())
}
