//! Puts the requests that the sinks have made of the model targets to real ones, in the same order,
//! and compares the answers. The runs have crashes, late requests and zombies.

mod kafka;
mod mysql;
mod search;

use binspool_io::url::{ServerUrl, UrlScheme};
use binspool_sim::plan::{Act, Plan};
use binspool_sim::run::fill_targets;
use binspool_sim::targets::{Target, TargetKind};
use binspool_types::server::Role;

/// The targets of the seeds that have only this sink, each with its seed.
fn filled(kind: TargetKind, suits: impl Fn(&Plan) -> bool) -> impl Iterator<Item = (u64, Target)> {
    (0..).filter_map(move |seed| {
        let mut plan = Plan::new(seed, true);
        plan.acts
            .retain(|act| matches!(act, Act::StartRival | Act::LoseDirectory));
        plan.sinks.retain(|sink| sink.kind == kind);
        plan.sinks.first_mut()?.keeps_journal = true;
        let targets = suits(&plan)
            .then(|| fill_targets(&plan).unwrap_or_else(|it| panic!("seed {seed} {it}")))?;
        Some((seed, targets.into_iter().next()?))
    })
}

fn server_url(url: &str) -> ServerUrl {
    let scheme = UrlScheme {
        name: "target",
        role: Role::Sink,
        port: 1,
        ssl_mode: None,
    };
    ServerUrl::parse(&scheme, &url[url.find(':').unwrap()..])
        .unwrap()
        .0
}
