//! `binspool check`: tries what `run` would need, and changes nothing.

mod findings;
mod grants;
mod patterns;
mod search;
mod tables;
mod variables;

use std::path::Path;
use std::sync::Arc;

use binspool_io::mysql::Connection;
use binspool_io::tls::SslMode;
use binspool_io::{data_dir, units};
use binspool_log::storage::Retention;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use rustix::fs::Access;

use self::findings::Findings;
use self::grants::Account;
use self::variables::Variables;
use super::run::rules::KnownCatalogs;
use super::run::{Plan, RunArgs};
use super::source::logged_server;
use crate::monitor::{self, SinkState};
use crate::settings::Settings;
use crate::{first_contact, signals};

pub fn run(options: RunArgs, settings: &Settings) -> Result<(), Error> {
    let plan = options.plan(settings)?;
    signals::block_on(async |mut signals| {
        tokio::select! {
            verdict = check(&plan) => verdict,
            // Exit 0 would pass for success.
            () = signals.received() => Err(Error::transient("the check was interrupted", "Run it again")),
        }
    })
}

async fn check(plan: &Plan) -> Result<(), Error> {
    let (mut findings, mut catalogs) = (Findings::default(), None);
    for (host, name) in plan.config.hosts.iter().enumerate() {
        findings.heading(name);
        if let Err(error) = check_host(plan, host, &mut catalogs, &mut findings).await {
            findings.error("connection", &error);
        }
    }
    findings.heading(&plan.dir.display().to_string());
    match check_directory(&plan.dir) {
        Ok(fact) => findings.ok("directory", &fact),
        Err(error) => findings.error("directory", &error),
    }
    findings.ok("retention", &describe(plan.config.retention));
    if let Some((sink, catalogs)) = plan.sinks.stdout.as_ref().zip(catalogs.as_ref()) {
        findings.heading(&sink.name);
        let target = |table: &TableName| sink.rules.route(table).table_of(table).to_string();
        tables::list(
            plan,
            catalogs,
            (&sink.filter, &sink.rules),
            target,
            &mut findings,
        );
    }
    for sink in &plan.sinks.others {
        findings.heading(&sink.name);
        if let Some(catalogs) = &catalogs {
            tables::list(
                plan,
                catalogs,
                (sink.filter(), &sink.rules),
                |it| sink.target_of(it),
                &mut findings,
            );
        }
        if let Err(error) = first_contact::verify(sink.server().into_iter()).await {
            findings.error("sink", &error);
            continue;
        }
        let (is_running, said) = monitor::read_status_file(&plan.dir);
        let said = said.into_iter().flat_map(|it| it.sinks);
        if let Some(error) = said
            .filter(|it| it.name == sink.name && it.state == SinkState::Stopped)
            .find_map(|it| it.last_error)
        {
            let fact = format!("the sink stopped: {}", error.message);
            match is_running {
                true => findings.error(
                    "delivery",
                    &Error::needs_person(fact, "It tries again every half minute"),
                ),
                false => findings.warn(
                    "last run",
                    &fact,
                    &["Unless that is mended, it stops again"],
                ),
            }
        }
        let sink = Arc::clone(sink);
        let checked = tokio::task::spawn_blocking(move || sink.check()).await;
        match checked.expect("a sink's check has panicked") {
            Ok(fact) => findings.ok("sink", &fact),
            Err(error) => findings.error("sink", &error),
        }
    }
    findings.verdict()
}

async fn check_host(
    plan: &Plan,
    host: usize,
    catalogs: &mut Option<KnownCatalogs>,
    findings: &mut Findings,
) -> Result<(), Error> {
    let mut connection = Connection::open(&plan.network, host).await?;
    let account = Account::read(&mut connection).await?;
    findings.ok("login", account.name());

    let sql = "SHOW SESSION STATUS WHERE Variable_name = 'Ssl_version'";
    let status = connection.rows(sql).await?.concat();
    let (is_local, mode) = (plan.url.hosts[host].is_loopback(), plan.url.ssl.mode);
    match status.get(1).filter(|version| !version.is_empty()) {
        Some(version) if mode.verifies() || mode == SslMode::Unchosen && !is_local => {
            findings.ok("TLS", &format!("{version}, with the certificate verified"));
        }
        Some(version) if is_local => findings.ok("TLS", version),
        Some(version) => findings.warn(
            "TLS",
            &format!("{version}, but any certificate is accepted"),
            &["Add ?ssl-mode=verify_identity&ssl-ca=FILE to the URL"],
        ),
        None if is_local => findings.ok("TLS", "off, on this machine"),
        None => findings.warn(
            "TLS",
            "off, so rows cross the network in the clear",
            &["Give the server ssl_cert and ssl_key, and add ?ssl-mode=verify_identity&ssl-ca=FILE to the URL"],
        ),
    }

    let variables = Variables::read(&mut connection).await?;
    variables.judge(&plan.config, findings);
    if let Some(last) = logged_server(&plan.dir).filter(|_| plan.config.hosts.len() == 1)
        && last != variables.identity()
    {
        findings.warn(
            "history",
            &format!("the log in {} was last fed by another server, {last}", plan.dir.display()),
            &["`run` goes on only if this one has the same GTIDs. Otherwise give --dir a new directory"],
        );
    }
    account
        .try_select(&mut connection, &plan.config.filter, findings)
        .await?;
    patterns::judge(&mut connection, variables.dialect(), plan, findings).await?;
    if catalogs.is_none() && plan.sinks.rules().next().is_some() {
        *catalogs = Some(KnownCatalogs::read(plan, &mut connection, true).await?);
    }
    for tables in plan.sinks.others.iter().filter_map(|sink| sink.documents()) {
        search::judge(&mut connection, [&plan.config.filter, tables], findings).await?;
    }
    for sink in plan
        .sinks
        .others
        .iter()
        .filter(|sink| sink.connector.keeps_topics())
    {
        search::judge_topics(
            &mut connection,
            [&plan.config.filter, sink.filter()],
            |table| sink.target_of(table),
            findings,
        )
        .await?;
    }
    account
        .try_replication(connection, variables.has_readable_binlog(), findings)
        .await
}

fn check_directory(dir: &Path) -> Result<String, Error> {
    let has_log = data_dir::has_log(dir)?;
    let absolute = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    let nearest = absolute
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(dir);
    rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK).map_err(|error| {
        Error::usage(
            format!("cannot write in {}: {error}", nearest.display()),
            "Check as the user that binspool runs as, or give --dir a directory that this user may use",
        )
    })?;
    let mut fact = if has_log {
        "holds a log"
    } else {
        "a new log would start here"
    }
    .to_owned();
    if let Some(free) = monitor::free_bytes(nearest) {
        fact += &format!(", {} free", units::size(free));
    }
    Ok(fact)
}

fn describe(retention: Retention) -> String {
    let time = retention.time.map(|time| units::time(time.as_secs()));
    let limits: Vec<_> = time
        .into_iter()
        .chain(retention.bytes.map(units::size))
        .collect();
    let mut text = format!(
        "keeps {} of delivered history",
        limits.join(" and at most ")
    );
    if let Some(max) = retention.max_bytes {
        text += &format!(", and pauses at {}", units::size(max));
    }
    text
}
