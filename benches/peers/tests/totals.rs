use std::process::Command;

#[test]
fn counters_and_peak_equal_those_of_dhat() {
    let totals = |program: &str, mode: &str| {
        let output = Command::new(program).env("HEAPTALLY_SAMPLE", mode).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    let expected = totals(env!("CARGO_BIN_EXE_totals_dhat"), "");
    println!("{expected}");
    assert!(expected.contains(" 1 12345 "), "{expected}");
    for mode in ["", "all", "off"] {
        assert_eq!(totals(env!("CARGO_BIN_EXE_totals_tally"), mode), expected);
    }
}
