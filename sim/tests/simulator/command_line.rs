use std::process::{Command, Output};

fn simulate(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_binspool-sim"));
    command.args(arguments.split_whitespace()).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn a_seed_gives_the_same_trace_in_another_process() {
    for level in ["pure", "turmoil"] {
        let trace = |seed| {
            let output = simulate(&format!("--seed {seed} --trace --level {level}"));
            assert!(output.status.success(), "{}", text(&output.stdout));
            assert!(text(&output.stdout).contains("binspool: connects"));
            output.stdout
        };
        for seed in 4711..4731 {
            assert_eq!(text(&trace(seed)), text(&trace(seed)));
        }
        assert_ne!(trace(1), trace(2));
    }
}

#[test]
fn an_unreached_path_fails_only_on_request() {
    assert_eq!(simulate("--seeds 0..2").status.code(), Some(0));
    let strict = simulate("--seeds 0..2 --require-all-paths");
    assert_eq!(strict.status.code(), Some(1));
    assert!(text(&strict.stdout).contains("No seed reached these paths"));
}

#[test]
fn wrong_usage_is_exit_2() {
    for arguments in [
        "",
        "--seeds 5..5",
        "--seeds 7",
        "--seeds 0..2 --trace",
        "--scenario nothing",
        "--minutes 0",
        "--minutes 1 --seed 1",
        "--seeds 0..2 --shrink",
    ] {
        assert_eq!(simulate(arguments).status.code(), Some(2), "{arguments}");
    }
}

#[test]
fn a_timed_sweep_ends_and_names_its_seeds() {
    // Its seeds are new each time, so one of them may find a real bug.
    let output = simulate("--minutes 0.001");
    let words = if output.status.success() {
        "They are 1"
    } else {
        "Replay it"
    };
    assert!(
        text(&output.stdout).contains(words),
        "{}",
        text(&output.stdout)
    );
}

#[test]
fn a_seed_that_passes_is_not_shrunk() {
    let output = simulate("--seed 1 --shrink");
    assert!(output.status.success() && text(&output.stdout).contains("nothing to shrink"));
}
