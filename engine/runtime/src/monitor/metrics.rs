//! The metrics, in Prometheus's text format. One whose value is not known has no sample.

use binspool_io::directory::{Access, Directory};
use binspool_log::storage::Mark;

use super::state::lock;
use super::tracker::{CaptureState, OpenTransactionView};
use super::{MonitorState, ReaderStatus, SinkState, SinkView, SnapshotStatus, free_bytes, readers};
use crate::skips::SkipFolder;

pub fn render(state: &MonitorState) -> String {
    let view = state.view();
    let mut disk = Directory::new(&state.dir, Access::Read);
    let mark = Mark::read(&mut disk).ok().flatten();
    let readers = mark
        .and_then(|mark| readers(&mut disk, &mark).ok())
        .unwrap_or_default();
    // While the log is being opened its figures are zero, which would pass for the reset of a counter.
    let of_log = |value| view.position.is_some().then_some(value);
    let open = |value: fn(OpenTransactionView) -> Option<u64>| view.open.map_or(Some(0), value);

    let mut page = MetricsPage::default();
    page.family(
        "build_info",
        "The release.",
        [(labels(&[("version", env!("CARGO_PKG_VERSION"))]), 1)],
    );
    page.family(
        "state",
        "1 for what capture is doing.",
        CaptureState::RUNNING.map(|state| {
            (
                labels(&[("state", &state.name())]),
                (state == view.state).into(),
            )
        }),
    );
    page.single(
        "healthy",
        "0 when capture is stuck or a sink has stopped, as /healthz says.",
        Some(view.trouble().is_none().into()),
    );
    page.single(
        "lag_seconds",
        "How far capture is behind the source.",
        view.lag_seconds,
    );
    page.single(
        "lag_bytes",
        "Binlog that is still to be received.",
        view.lag_bytes,
    );
    page.single(
        "received_bytes_total",
        "Bytes from the source.",
        Some(view.received_bytes),
    );
    page.single(
        "transactions_total",
        "The number of the log's last transaction.",
        of_log(view.next_txn.saturating_sub(1)),
    );
    page.single(
        "changes_total",
        "Changes committed to the log.",
        of_log(view.total_changes),
    );
    page.single(
        "reconnects_total",
        "Connections that failed or were lost.",
        Some(view.reconnects),
    );
    page.single(
        "skipped_total",
        "Changes passed over under --on-statement skip.",
        Some(view.skipped),
    );
    page.single(
        "open_transaction_bytes",
        "What has come of the open transaction.",
        open(|open| Some(open.bytes)),
    );
    page.single(
        "open_transaction_size_bytes",
        "Its whole size, where the server tells it.",
        open(|open| open.total_bytes),
    );
    page.single(
        "open_transaction_changes",
        "Its changes so far.",
        open(|open| open.changes),
    );
    page.single("log_bytes", "The size of the log.", of_log(view.log_bytes));
    page.single(
        "log_max_bytes",
        "The value of --max-bytes.",
        *lock(&state.max_bytes),
    );
    page.single(
        "disk_free_bytes",
        "Free space on the log's filesystem.",
        free_bytes(&state.dir),
    );
    let snapshot = view.snapshot.as_ref();
    page.single(
        "snapshot_tables_left",
        "Tables that are being copied, or wait to be.",
        Some(snapshot.map_or(0, |it| it.tables_left)),
    );
    page.single(
        "snapshot_seconds_left",
        "An estimate for the table that is being copied.",
        snapshot.and_then(|it| it.seconds_left),
    );
    let of_table = |value: fn(&SnapshotStatus) -> Option<u64>| {
        let snapshot = snapshot?;
        let table = [
            ("db", snapshot.db.as_deref()?),
            ("table", snapshot.table.as_deref()?),
        ];
        Some((labels(&table), value(snapshot)?))
    };
    page.family(
        "snapshot_rows",
        "The rows copied so far of that table.",
        of_table(|it| Some(it.rows)),
    );
    page.family(
        "snapshot_estimated_rows",
        "The server's guess at how many it has.",
        of_table(|it| it.estimated_rows),
    );
    let each = |value: fn(&ReaderStatus) -> Option<u64>| {
        readers.iter().filter_map(move |reader| {
            Some((
                labels(&[("kind", reader.kind), ("name", &reader.name)]),
                value(reader)?,
            ))
        })
    };
    page.family(
        "reader_next_txn",
        "Where a sink or consumer goes on.",
        each(|reader| reader.next_txn),
    );
    page.family(
        "reader_lag_transactions",
        "Transactions that a sink or consumer has not had.",
        each(|reader| reader.lag_transactions),
    );
    let each = |value: fn(&SinkView) -> u64| {
        let sinks = view.sinks.iter();
        sinks.map(move |sink| (labels(&[("name", &sink.name)]), value(sink)))
    };
    page.family(
        "sink_up",
        "0 while a sink connects or tries again, and while it is stopped.",
        each(|sink| matches!(sink.state, SinkState::Delivering | SinkState::StandingBy).into()),
    );
    page.family(
        "sink_standing_by",
        "1 while another process is a sink's writer.",
        each(|sink| (sink.state == SinkState::StandingBy).into()),
    );
    page.family(
        "sink_skipped_total",
        "Changes that `binspool skip` has passed over.",
        view.sinks.iter().map(|sink| {
            (
                labels(&[("name", &sink.name)]),
                SkipFolder::new(&state.dir, &sink.name).count(),
            )
        }),
    );
    page.family(
        "sink_changed_values_total",
        "Values that a sink has written in another form, since its target cannot hold them.",
        each(|sink| sink.changed_values),
    );
    page.family(
        "sink_failures_total",
        "Attempts of a sink that failed.",
        each(|sink| sink.failures),
    );
    page.0
}

#[derive(Default)]
struct MetricsPage(String);

impl MetricsPage {
    fn single(&mut self, name: &str, help: &str, value: Option<u64>) {
        self.family(name, help, value.map(|value| (String::new(), value)));
    }

    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.0 += &format!("# HELP binspool_{name} {help}\n# TYPE binspool_{name} {kind}\n");
        for (labels, value) in samples {
            self.0 += &format!("binspool_{name}{labels} {value}\n");
        }
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| {
        value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n")
    };
    let pairs = pairs
        .iter()
        .map(|(name, value)| format!("{name}=\"{}\"", escape(value)));
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}
