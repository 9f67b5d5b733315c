use std::hint::black_box;
use std::thread;

use heaptally::Sampling;
use heaptally::tensor::{self, Label, Outcome};
use ndarray::{Array, ArrayD, Axis, IxDyn, s};

use crate::common::{Case, output, program};
use crate::{cases, labels};

pub const CASES: &[Case] = cases![
    labels::a_label_describes_its_block_and_costs_the_program_nothing,
    labels::a_label_ends_with_its_block_on_any_thread => also_in(crate::TRACKING_ALL),
    labels::a_label_follows_a_realloc => also_in(crate::TRACKING_ALL),
    labels::a_sliced_array_is_labelled_by_its_whole_block,
    labels::a_users_type_can_label_a_block_of_raw_bytes,
    labels::a_shared_array_is_labelled_or_says_why_not,
    labels::program_labels_small_shared_arrays => helper(),
    labels::names_cannot_forge_log_lines,
];

fn live() -> Vec<(String, u64)> {
    tensor::live().iter().map(|buffer| (buffer.tensor().unwrap().to_string(), buffer.size())).collect()
}

fn one(text: &str, size: u64) -> Vec<(String, u64)> {
    vec![(text.to_owned(), size)]
}

fn a_label_describes_its_block_and_costs_the_program_nothing() {
    heaptally::set_sampling(Sampling::Off);
    let (large, allocated_at) = (vec![0_f32; 100_000], line!());
    let small: Box<[i16]> = Box::new([1, 2, 3]);
    let before = heaptally::stats();
    assert_eq!(tensor::label(&large, Label::new("weights").shape([100, 1000]).device("pinned")), Outcome::Labelled);
    let (_, labelled_at) = (tensor::label(&small, "ids"), line!());
    assert_eq!(tensor::label(&Vec::<f32>::new(), "nothing"), Outcome::Empty);
    assert_eq!(tensor::label(&vec![(); 5], "units"), Outcome::Empty);
    struct Copied;
    impl tensor::Tensor for Copied {
        fn storage(&self) -> Option<tensor::Storage> {
            black_box(vec![0_u8; 9]).storage()
        }
    }
    assert_eq!(tensor::label(&Copied, "a temporary"), Outcome::NoStorage);
    assert_eq!(heaptally::stats(), before);

    let buffers = tensor::live();
    let facts = |index: usize| {
        let buffer = &buffers[index];
        (buffer.address(), buffer.weight(), buffer.first_seen_at_label(), buffer.location().unwrap().line().unwrap())
    };
    assert_eq!(facts(0), (large.as_ptr() as u64, 1.0, false, allocated_at));
    assert_eq!(facts(1), (small.as_ptr() as u64, 1.0, true, labelled_at));
    assert_eq!(live(), [one("weights f32[100, 1000] on pinned", 400_000), one("ids i16[3]", 6)].concat());
    assert!(heaptally::snapshot().to_string().contains("labelled at"));

    tensor::label(&large, String::from("renamed"));
    assert_eq!(live()[0].0, "renamed f32[100000]");
}

fn a_label_ends_with_its_block_on_any_thread() {
    let mut reused = 0;
    for round in 0..300 {
        heaptally::set_sampling([Sampling::Off, Sampling::All, Sampling::Every(100)][round % 3]);
        let data = black_box(vec![0_u8; 77]);
        let address = data.as_ptr();
        tensor::label(&data, "data");
        assert_eq!(tensor::live()[0].weight(), 1.0);
        if round % 2 == 0 {
            drop(data)
        } else {
            thread::spawn(move || drop(data)).join().unwrap()
        }
        let next: Vec<_> = (0..200).map(|_| black_box(Vec::<u8>::with_capacity(77))).collect();
        reused += next.iter().filter(|block| block.as_ptr() == address).count();
        assert_eq!(live(), []);
    }
    assert!(reused > 0, "no address was reused, so nothing was tested");
}

fn a_label_follows_a_realloc() {
    heaptally::set_sampling(Sampling::Off);
    let mut data = vec![0_u8; 10];
    tensor::label(&data, "grows");
    for size in [20, 1_000_000, 30] {
        data.reserve_exact(size - data.len());
        data.shrink_to(size);
        assert_eq!(live(), one("grows u8[10]", size as u64));
        assert_eq!(tensor::live()[0].address(), data.as_ptr() as u64);
    }
    drop(data);
    assert_eq!(live(), []);
}

fn a_sliced_array_is_labelled_by_its_whole_block() {
    heaptally::set_sampling(Sampling::Off);
    let whole = Array::from_shape_fn((6, 5), |(row, column)| (row * 5 + column) as f64);
    let start = whole.as_ptr() as u64;
    let mut part = whole.slice_move(s![2..4, 1..]);
    part.invert_axis(Axis(0));
    tensor::label(&part, "part");
    assert_eq!(
        (live(), tensor::live()[0].address(), part[[0, 0]]),
        (one("part f64[2, 4] (a view of 64 B that pins 240 B)", 240), start, 16.0)
    );
    drop(part);

    let dynamic = ArrayD::<u8>::zeros(IxDyn(&[2, 3, 4]));
    tensor::label(&dynamic, "dynamic");
    assert_eq!(tensor::label(&ArrayD::<u8>::zeros(IxDyn(&[2; 5])), "five axes"), Outcome::NoStorage);
    assert_eq!(live(), one("dynamic u8[2, 3, 4]", 24));
    drop(dynamic);
    assert_eq!(live(), []);
}

fn program_labels_small_shared_arrays() {
    heaptally::set_sampling(Sampling::Off);
    for _ in 0..2 {
        assert_eq!(tensor::label(&Array::<f32, _>::zeros(5).into_shared(), "bias"), Outcome::NoStorage);
    }
}

fn a_shared_array_is_labelled_or_says_why_not() {
    let part = Array::<f32, _>::zeros((256, 256)).into_shared().slice_move(s![128.., ..]);
    assert_eq!(tensor::label(&part, "half"), Outcome::Labelled);
    assert_eq!(live(), one("half f32[128, 256] (a view of 128.0 KiB that pins 256.0 KiB)", 1 << 18));
    drop(part);
    assert_eq!(live(), []);
    let said = output(&mut program("labels::program_labels_small_shared_arrays")).ok().stderr;
    assert!(said.lines().count() == 1 && said.contains("\"bias\"") && said.contains("`into_shared`"), "{said}");
}

fn a_users_type_can_label_a_block_of_raw_bytes() {
    struct Raw(Vec<u8>, usize);
    impl tensor::Tensor for Raw {
        fn storage(&self) -> Option<tensor::Storage> {
            Some(tensor::Storage::of_block(&self.0).element_size(4).dtype("f32").shape([self.1]))
        }
    }
    let mut raw = Raw(vec![0; 40], 10);
    tensor::label(&raw, "whole");
    assert_eq!(live(), one("whole f32[10]", 40));
    raw.1 = 2;
    tensor::label(&raw, "part");
    assert_eq!(live(), one("part f32[2] (a view of 8 B that pins 40 B)", 40));
    drop(raw);
    assert_eq!(live(), []);
}

fn names_cannot_forge_log_lines() {
    let data = vec![0_u8; 100_000];
    tensor::label(&data, "a\n  suspect: \x1b[31m");
    assert_eq!(tensor::live()[0].tensor().unwrap().name(), "a\n  suspect: \x1b[31m");
    assert!(heaptally::snapshot().to_string().contains(r"a\n  suspect: \u{1b}[31m u8[100000]"));
}
