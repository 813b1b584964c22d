//! Replays the committed corpus, without libFuzzer.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use binspool_fuzz::{SETTINGS, answers, chunk, events, log, rules, text, time, values, wire};

/// How many other settings each input is tried with.
const VARIATIONS: u8 = 20;

fn replay(target: &str, check: fn(&[u8]) -> bool) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let mut seeds = 0;
    for entry in fs::read_dir(corpus.join(target)).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        println!("{target}/{name}");
        let mut input = fs::read(entry.path()).unwrap();
        let is_sound = check(&input);
        if !name.starts_with("found-") {
            assert!(is_sound, "the seed {target}/{name} is no longer accepted");
            seeds += 1;
        }
        for variation in 0..VARIATIONS {
            for (index, byte) in (0..).zip(input.iter_mut().take(SETTINGS)) {
                *byte = crc32fast::hash(&[variation, index]) as u8;
            }
            input[0] = variation;
            check(&input);
        }
    }
    assert!(seeds > 0);
}

#[test]
fn answers_corpus() {
    replay("answers", answers::check);
}

/// A seed that is refused once its last byte is damaged has been parsed to its end.
#[test]
fn each_parser_of_answers_reads_a_seed() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/answers");
    let mut parsers = BTreeSet::new();
    for entry in fs::read_dir(corpus).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with("found-") {
            continue;
        }
        let mut input = fs::read(entry.path()).unwrap();
        assert!(answers::check(&input), "{name} is refused");
        *input.last_mut().unwrap() ^= 0xff;
        assert!(!answers::check(&input), "{name} is not read to its end");
        parsers.insert(usize::from(input[0]));
    }
    assert_eq!(parsers, BTreeSet::from_iter(0..answers::PARSERS.len()));
}

#[test]
fn chunk_corpus() {
    replay("chunk", chunk::check);
}

#[test]
fn events_corpus() {
    replay("events", events::check);
}

#[test]
fn log_corpus() {
    replay("log", log::check);
}

#[test]
fn rules_corpus() {
    replay("rules", rules::check);
}

#[test]
fn text_corpus() {
    replay("text", text::check);
}

#[test]
fn time_corpus() {
    replay("time", time::check);
}

#[test]
fn values_corpus() {
    replay("values", values::check);
}

#[test]
fn wire_corpus() {
    replay("wire", wire::check);
}
