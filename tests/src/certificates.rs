//! Certificates for a test, made by the `openssl` command.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// `NAME.pem` for each of these. The authorities have `NAME.key`, and the others share `leaf.key`.
///
/// | Name | Signed by | |
/// |---|---|---|
/// | `ca`, `other-ca` | itself | |
/// | `server` | `ca` | for `127.0.0.1` and `::1` |
/// | `expired` | `ca` | |
/// | `plain` | `ca` | without extensions, so version 1 before OpenSSL 3.2 |
/// | `impostor` | `other-ca` | |
pub struct Certificates(TempDir);

impl Default for Certificates {
    fn default() -> Self {
        Self::new()
    }
}

impl Certificates {
    pub fn new() -> Self {
        let made = Self(TempDir::with_prefix("testbed-").unwrap());
        fs::write(
            made.path("names"),
            "subjectAltName = IP:127.0.0.1, IP:::1, IP:192.0.2.1",
        )
        .unwrap();
        for name in ["ca", "other-ca"] {
            made.openssl(&format!(
                "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
            ));
        }
        made.openssl("req -newkey rsa:2048 -nodes -subj /CN=leaf -keyout new.key -out leaf.csr");
        // yaSSL reads no PKCS #8.
        made.openssl("pkey -in new.key -traditional -out leaf.key");
        for (name, ca, options) in [
            ("server", "ca", "-extfile names"),
            ("expired", "ca", "-extfile names -days 0"),
            ("plain", "ca", ""),
            ("impostor", "other-ca", "-extfile names"),
        ] {
            made.openssl(&format!(
                "x509 -req -in leaf.csr -CA {ca}.pem -CAkey {ca}.key -set_serial 2 -out {name}.pem {options}"
            ));
        }
        made
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// Server options that present `presented.pem`, which starts as a copy of `server.pem`.
    pub fn server_options(&self) -> Vec<String> {
        self.present("server");
        vec![
            format!("--ssl-ca={}", self.path("ca.pem")),
            format!("--ssl-cert={}", self.path("presented.pem")),
            format!("--ssl-key={}", self.path("leaf.key")),
        ]
    }

    pub fn present(&self, name: &str) {
        fs::copy(
            self.path(&format!("{name}.pem")),
            self.path("presented.pem"),
        )
        .unwrap();
    }

    /// Puts the directory in place of each `$` in a URL's parameters.
    pub fn expand(&self, parameters: &str) -> String {
        parameters.replace('$', &self.path(""))
    }

    pub fn openssl(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path());
        let output = command
            .output()
            .expect("these tests need the openssl command");
        assert!(
            output.status.success(),
            "openssl {arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
