//! Runs every target on its corpus, and on blind mutations of it from a fixed seed.
//!
//! `BSFG_FUZZ_MUTATIONS` sets how many each target gets, and `BSFG_FUZZ_SEED` chooses others.

use std::path::Path;
use std::{env, fs, panic};

use bsfg_fuzz::{TARGETS, Target};
use fastrand::Rng;

const MUTATIONS: u64 = 500;

/// Each file's name and bytes, in order of names.
fn corpus(target: &str) -> Vec<(String, Vec<u8>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        (name, fs::read(entry.path()).unwrap())
    };
    let mut files: Vec<_> = fs::read_dir(folder.join(target))
        .unwrap()
        .map(read)
        .collect();
    files.sort();
    files
}

/// Whether the input got through. One that fails is saved, to be added to the corpus.
fn run((name, target): (&str, Target), input: &[u8]) -> bool {
    panic::catch_unwind(|| target(input)).unwrap_or_else(|_| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("failed-{name}"));
        fs::write(&path, input).unwrap();
        panic!("{name} fails on the input in {}", path.display())
    })
}

#[test]
fn each_corpus_passes_and_its_good_inputs_still_get_through() {
    for target @ (name, _) in TARGETS {
        let files = corpus(name);
        let is_good = |file: &str| file.starts_with("good-");
        assert!(files.iter().any(|(file, _)| is_good(file)), "{name}");
        for (file, input) in files {
            let is_through = run(target, &input);
            assert!(is_through || !is_good(&file), "{name}/{file} is refused");
        }
    }
}

#[test]
fn mutations_of_each_corpus_pass() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let count = setting("BSFG_FUZZ_MUTATIONS", MUTATIONS);
    for target @ (name, _) in TARGETS {
        let mut random = Rng::with_seed(setting("BSFG_FUZZ_SEED", 0));
        let (files, mut through) = (corpus(name), 0);
        for _ in 0..count {
            let [input, other] = [(); 2].map(|()| &files[random.usize(..files.len())].1);
            let mut input = input.clone();
            for _ in 0..random.usize(1..=4) {
                mutate(&mut input, other, &mut random);
            }
            through += u64::from(run(target, &input));
        }
        println!("{name}: {through} of {count} mutations got through");
    }
}

fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    // Headers and footers are at the ends, and decide the most.
    let near_an_end = random.usize(..=input.len().min(96));
    let at = match random.u8(..4) {
        0 => near_an_end,
        1 => input.len() - near_an_end,
        _ => random.usize(..=input.len()),
    };
    let through = |bytes: usize| at..input.len().min(at + bytes);
    let (old, new) = match random.u8(..8) {
        0 | 1 => {
            let flipped = input.get(at).map(|byte| byte ^ (1 << random.u8(..8)));
            (through(1), Vec::from_iter(flipped))
        }
        2 => (through(1), vec![random.u8(..)]),
        3 => (
            through(1),
            vec![[0, 1, 0x7F, 0x80, 0xFF][random.usize(..5)]],
        ),
        // The largest number that a varint holds.
        4 => (through(1), [&[0xFF; 9][..], &[1]].concat()),
        5 => (through(random.usize(1..=16)), Vec::new()),
        6 => (through(0), input[through(random.usize(1..=32))].to_vec()),
        _ => {
            let piece = other.iter().skip(random.usize(..=other.len()));
            let piece = piece.take(random.usize(1..=32)).copied().collect();
            (through(random.usize(..=8)), piece)
        }
    };
    input.splice(old, new);
}
