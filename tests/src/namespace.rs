//! Runs a test again in a network namespace that has only a loopback device.

use std::env;
use std::process::{Command, Stdio};

use crate::{Process, skip};

const INSIDE: &str = "TESTBED_IN_NAMESPACE";

/// True inside the namespace, where the test goes on. Outside it returns false once the test has passed there.
/// The device gets `addresses` too. Nothing can be downloaded inside, so install what the test needs first.
pub fn enter_namespace(test: &str, addresses: &[&str]) -> bool {
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command
            .args(["--user", "--map-root-user", "--net"])
            .stdout(Stdio::piped());
        command
    };
    let probe = Process::spawn(unshare().arg("true")).finish();
    if probe.code != Some(0) {
        skip(&format!(
            "this machine allows no network namespace: {}",
            probe.stderr
        ));
        return false;
    }
    let addresses: String = addresses
        .iter()
        .map(|address| format!("ip address add {address} dev lo && "))
        .collect();
    let script = format!(
        r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && {addresses} exec "$0" --exact --include-ignored --nocapture {test}"#
    );
    let mut command = unshare();
    command
        .args(["sh", "-c", &script])
        .arg(env::current_exe().unwrap())
        .env(INSIDE, "1")
        .stderr(Stdio::inherit());
    let said = command.output().unwrap().stdout;
    let said = String::from_utf8_lossy(&said);
    assert!(said.contains("ok. 1 passed"), "{said}");
    false
}
