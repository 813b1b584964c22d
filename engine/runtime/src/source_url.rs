//! `mysql://user[:password]@host[:port][,host[:port]...][?ssl-mode=...]`.
//!
//! No error repeats a part of the URL, since a slip of the pen can put the password anywhere in it.

use std::ffi::OsString;
use std::fmt;
use std::net::ToSocketAddrs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use binspool_mysql::wire::Credentials;
use binspool_types::error::Error;
use binspool_types::server::Role;
use percent_encoding::percent_decode_str;

use crate::password::Password;
use crate::tls::{Identity, Mode, Settings, is_loopback};

const DEFAULT_PORT: u16 = 3306;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl Host {
    /// Whether every address of it is a loopback one. This may wait for a name lookup.
    pub fn is_loopback(&self) -> bool {
        let addresses = (self.name.as_str(), self.port).to_socket_addrs();
        addresses
            .is_ok_and(|mut all| all.all(|it| is_loopback(it.ip()) || it.ip().is_unspecified()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{name}:{port}")
        }
    }
}

#[derive(Clone)]
pub struct SourceUrl {
    pub user: String,
    pub password: Option<Password>,
    pub hosts: Vec<Host>,
    pub ssl: Settings,
}

impl SourceUrl {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let invalid = |what: &str| {
            Error::usage(
                format!("the --source URL {what}"),
                "Write it as mysql://user[:password]@host[:port]",
            )
        };
        let (_, rest) = url
            .trim()
            .split_once("://")
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("mysql"))
            .ok_or_else(|| invalid("does not start with mysql://, which serves for MariaDB too"))?;
        // The last @ ends the password, so that only % needs escaping in it.
        let (account, rest) = rest
            .rsplit_once('@')
            .filter(|(account, _)| !account.is_empty())
            .ok_or_else(|| invalid("names no user"))?;
        // Otherwise the end of a file's name would be taken for the host, and be sent the password.
        if normalise(account).contains("?ssl-") {
            return Err(Error::usage(
                "the --source URL has an @ after its ?ssl- parameters begin",
                "Write an @ in a file's name as %40, and a ? in the password as %3F",
            ));
        }
        let (user, password) = account
            .split_once(':')
            .map_or((account, None), |(user, password)| (user, Some(password)));
        let user = percent_decode_str(user)
            .decode_utf8()
            .ok()
            .filter(|user| !user.contains('\0'));

        let (hosts, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let hosts = hosts.strip_suffix('/').unwrap_or(hosts);
        if hosts.contains('/') {
            return Err(Error::usage(
                "the --source URL names a database",
                "Leave it out, and choose tables with --include 'db.*'",
            ));
        }
        Ok(Self {
            user: user
                .ok_or_else(|| invalid("has a user name that is not text"))?
                .into_owned(),
            password: password.map(Password::from_url),
            hosts: hosts
                .split(',')
                .map(|host| parse_host(host, DEFAULT_PORT))
                .collect::<Option<_>>()
                .ok_or_else(|| {
                    Error::usage(
                        "the --source URL has an invalid host or port",
                        "Write each as host, host:port or, for IPv6, [address]:port",
                    )
                })?,
            ssl: parse_parameters(url.trim(), parameters)?,
        })
    }

    /// With the password as it is now.
    pub fn credentials(&self) -> Credentials {
        Credentials {
            user: self.user.clone(),
            password: self
                .password
                .as_ref()
                .map(Password::current)
                .unwrap_or_default(),
        }
    }
}

fn normalise(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace('_', "-")
}

fn parse_parameters(url: &str, text: &str) -> Result<Settings, Error> {
    const NAMES: [&str; 4] = ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"];
    let invalid =
        |what: &str, remedy: &str| Error::usage(format!("the --source URL {what}"), remedy);
    let mut values = [None; NAMES.len()];
    for parameter in text.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let name = normalise(name);
        let Some(index) = NAMES.iter().position(|known| *known == name) else {
            return Err(invalid(
                "has an unknown parameter",
                "Use only ssl-mode, ssl-ca, ssl-cert and ssl-key, joined by &",
            ));
        };
        if value.is_empty() || values[index].replace(value).is_some() {
            return Err(invalid(
                &format!("gives {name} twice, or without a value"),
                &format!("Write {name}=VALUE once"),
            ));
        }
    }
    let [mode, files @ ..] = values;
    ssl_settings(
        Role::Source,
        url,
        mode,
        files.map(|file| file.map(parse_path)),
    )
}

/// Judges the values of `ssl-mode`, and of `ssl-ca`, `ssl-cert` and `ssl-key`.
pub fn ssl_settings(
    role: Role,
    url: &str,
    mode: Option<&str>,
    [ca, certificate, key]: [Option<PathBuf>; 3],
) -> Result<Settings, Error> {
    let invalid = |what: &str, remedy: &str| {
        Error::usage(format!("the {} URL {what}", role.option()), remedy)
    };
    let mode = match mode.map(normalise).as_deref() {
        None if ca.is_some() => Mode::VerifyCa,
        Some("disabled") => Mode::Disabled,
        None => Mode::Unchosen,
        Some("preferred") => Mode::Preferred,
        Some("required") => Mode::Required,
        Some("verify-ca") => Mode::VerifyCa,
        Some("verify-identity") => Mode::VerifyIdentity,
        Some(_) => {
            return Err(invalid(
                "has an unknown ssl-mode",
                "Use disabled, preferred, required, verify_ca or verify_identity",
            ));
        }
    };
    if ca.is_some() && !mode.verifies() {
        return Err(invalid(
            "gives ssl-ca, but an ssl-mode that checks no certificate",
            "Use ssl-mode=verify_ca or verify_identity, or leave ssl-ca out",
        ));
    }
    let identity = match (certificate, key) {
        (None, None) => None,
        _ if mode == Mode::Disabled => {
            return Err(invalid(
                "gives a client certificate, but ssl-mode=disabled",
                "Choose another ssl-mode, or leave ssl-cert and ssl-key out",
            ));
        }
        (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
        _ => {
            return Err(invalid(
                "gives only one of ssl-cert and ssl-key",
                "Give both; they may name the same file",
            ));
        }
    };
    Ok(Settings {
        role,
        mode,
        ca,
        identity,
        url: mask_password(url.trim_end_matches(['?', '&'])),
    })
}

fn parse_path(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}

pub fn parse_host(text: &str, default_port: u16) -> Option<Host> {
    let text = text.trim();
    let (name, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() {
        default_port
    } else {
        port.strip_prefix(':')?.parse().ok()?
    };
    (!name.is_empty() && port != 0).then(|| Host {
        name: name.to_owned(),
        port,
    })
}

/// Hides what looks like a URL's password.
pub fn mask_password(word: &str) -> String {
    let masked = word.rsplit_once('@').and_then(|(before, hosts)| {
        let account = before.find("://").map_or(0, |at| at + 3);
        let colon = account + before[account..].find(':')?;
        Some(format!("{}:***@{hosts}", &before[..colon]))
    });
    masked.unwrap_or_else(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_awkward_passwords_and_several_hosts() {
        let url = SourceUrl::parse("MySQL://a%40b:p@ss:/?%25@db1,[::1]:3307/").unwrap();
        assert_eq!(url.user, "a@b");
        assert_eq!(url.credentials().password, b"p@ss:/?%");
        assert_eq!(
            url.hosts.iter().map(Host::to_string).collect::<Vec<_>>(),
            ["db1:3306", "[::1]:3307"]
        );
    }

    #[test]
    fn errors_do_not_repeat_the_url() {
        for url in [
            "postgres://u:secret@h",
            "mysql://u:secret",
            "mysql://u:secret@h:x",
            "mysql://u:secret@",
            "mysql://u@h?password=secret",
            "mysql://u@h?secret",
            "mysql://u@h?ssl-mode=secret",
            "mysql://u:secret@h?ssl-ca=/etc/db@prod.pem",
        ] {
            let error = SourceUrl::parse(url).err().unwrap().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }

    fn settings(parameters: &str) -> Result<Settings, Error> {
        SourceUrl::parse(&format!("mysql://u@h/?{parameters}")).map(|url| url.ssl)
    }

    #[test]
    fn reads_the_mode_in_any_spelling() {
        for (parameters, mode) in [
            ("", Mode::Unchosen),
            ("ssl-mode=DISABLED", Mode::Disabled),
            ("ssl-mode=preferred", Mode::Preferred),
            ("SSL_MODE=Required&", Mode::Required),
            ("ssl-mode=VERIFY_CA", Mode::VerifyCa),
            ("ssl-mode=verify-identity", Mode::VerifyIdentity),
            ("ssl-ca=ca.pem", Mode::VerifyCa),
        ] {
            assert_eq!(settings(parameters).unwrap().mode, mode, "{parameters}");
        }
    }

    #[test]
    fn keeps_the_spelling_of_paths() {
        let ssl = settings("ssl_ca=/My_CA%40%26+.pem&ssl-cert=C&ssl-key=K=").unwrap();
        let Identity { certificate, key } = ssl.identity.unwrap();
        assert_eq!(
            [ssl.ca.unwrap(), certificate, key],
            ["/My_CA@&+.pem", "C", "K="].map(PathBuf::from)
        );
    }

    #[test]
    fn refuses_parameters_that_would_go_unheeded() {
        for (parameters, word) in [
            ("sslmode=required", "unknown parameter"),
            ("ssl-mode=required&ssl-mode=disabled", "twice"),
            ("ssl-ca=", "without a value"),
            ("ssl-mode=required&ssl-ca=ca.pem", "checks no certificate"),
            ("ssl-mode=disabled&ssl-cert=c&ssl-key=k", "disabled"),
            ("ssl-cert=c", "only one"),
        ] {
            let error = settings(parameters).err().unwrap();
            assert!(error.cause.contains(word), "{error}");
        }
    }

    #[test]
    fn masks_only_the_password() {
        assert_eq!(
            mask_password("--sorce=mysql://u:p@ss@h:1"),
            "--sorce=mysql://u:***@h:1"
        );
        assert_eq!(mask_password("mysql://u@h:1"), "mysql://u@h:1");
    }
}
