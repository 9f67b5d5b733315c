use std::process::Command;

/// Checks both versions of a program. The leaking one must print `evidence`.
fn check(program: &str, source: &str, evidence: &[&str], labels: [usize; 2]) {
    let [leaking, fixed] = ["", "--fixed"].map(|flag| {
        let output = Command::new(program).arg(flag).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    });
    let line = source.lines().position(|line| line.ends_with("// LEAK")).unwrap() + 1;
    assert!([",", "]"].iter().any(|end| leaking.contains(&format!("suspected lines: [{line}{end}"))), "{leaking}");
    assert!(evidence.iter().all(|text| leaking.contains(text)), "{leaking}");
    assert!(fixed.contains("suspected lines: []") && fixed.contains("No line keeps growing"), "{fixed}");
    for (output, count) in [leaking, fixed].iter().zip(labels) {
        assert!(output.ends_with(&format!("labelled tensors: {count}\n")), "{output}");
    }
}

#[test]
fn statements_that_are_never_finalised() {
    check(env!("CARGO_BIN_EXE_sqlite"), include_str!("../src/bin/sqlite.rs"), &["in sqlite3_prepare_v3"], [0, 0]);
}

#[test]
fn tensors_kept_in_a_training_loop() {
    let evidence = ["hidden f32[128, 256]", "in atg_relu"];
    check(env!("CARGO_BIN_EXE_torch"), include_str!("../src/bin/torch.rs"), &evidence, [121, 1]);
}

#[test]
fn outputs_kept_from_a_model() {
    let evidence = ["embedding f32[1, 64, 384]", "libonnxruntime"];
    check(env!("CARGO_BIN_EXE_onnx"), include_str!("../src/bin/onnx.rs"), &evidence, [120, 0]);
}
