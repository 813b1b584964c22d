//! What a filter and a mask cost: the same backlog goes from the server to the same sink, with and without them. Prints a Markdown table.
//! The argument is the number of rounds.

use std::process::Stdio;
use std::time::Instant;
use std::{env, fs};

use binspool_benches::debezium::copy_files;
use binspool_benches::{WORKLOADS, percentile, start_server};
use binspool_tests::{Capture, Process};

/// Each rule lets every row pass, so that both sides write as many.
const RULES: &str = r#"
[[sinks.out.tables]]
match = "bench.wide"
where = "tenant_id >= 0 AND currency <> 'xxx'"
mask = { email = "hash" }
[[sinks.out.tables]]
match = "bench.small"
where = "k >= 0 AND name <> 'draft'"
mask = { name = "hash" }
"#;

fn main() {
    let rounds = env::args()
        .nth(1)
        .map_or(5, |it| it.parse().expect("a number of rounds"));
    let source = start_server();
    println!(
        "| Workload | Without rules, rows/s | With both, rows/s | Cost | Lowest to highest |\n|---|--:|--:|--:|--:|"
    );
    for workload in WORKLOADS {
        let before = Capture::begin(&source, &[]);
        workload.run(&source, workload.rows);
        let seconds = |rules: &str| {
            let url = format!("{}?ssl-mode=disabled", source.url());
            let capture = Capture::from_source(&url, &["--until", "end"]);
            copy_files(&before.dir(), &capture.dir());
            let [key, config] = ["key", "config"].map(|it| capture.scratch().join(it));
            fs::write(&key, "a key").unwrap();
            fs::write(
                &config,
                format!("mask-key-file = {key:?}\n[sinks.out]\nurl = 'stdout'\n{rules}"),
            )
            .unwrap();
            let began = Instant::now();
            Process::spawn(
                capture
                    .command("run", &["--config"])
                    .arg(config)
                    .stdout(Stdio::null()),
            )
            .finish()
            .success();
            began.elapsed().as_secs_f64()
        };
        let times: Vec<_> = (0..rounds).map(|_| ["", RULES].map(seconds)).collect();
        let costs = times
            .iter()
            .map(|[plain, ruled]| 100.0 * (1.0 - plain / ruled));
        let [lowest, cost, highest] = [0.0, 0.5, 1.0].map(|it| percentile(costs.clone(), it));
        let [plain, ruled] = [0, 1].map(|side| {
            workload.rows as f64 / percentile(times.iter().map(|it| it[side]), 0.5) / 1e3
        });
        println!(
            "| `{}` | {plain:.0}k | {ruled:.0}k | {cost:.0}% | {lowest:.0}% to {highest:.0}% |",
            workload.name
        );
    }
}
