//! `scheme://[user[:password]@]host[:port][,host[:port]...][?parameters]`.

use std::convert::Infallible;
use std::path::PathBuf;

use binspool_mysql::wire::Credentials;
use binspool_types::error::Error;
use binspool_types::server::Role;
use percent_encoding::percent_decode_str;

use super::parameters::{Parameters, normalise};
use crate::host::Host;
use crate::password::{Password, mask_password};
use crate::tls::{ClientIdentity, SslMode, TlsSettings};

/// What a URL's scheme implies.
pub struct UrlScheme {
    pub name: &'static str,
    pub role: Role,
    pub port: u16,
    pub ssl_mode: Option<&'static str>,
}

#[derive(Clone)]
pub struct ServerUrl {
    /// Empty if there is none.
    pub user: String,
    pub password: Option<Password>,
    pub hosts: Vec<Host>,
    pub ssl: TlsSettings,
}

impl ServerUrl {
    /// Reads `--source`.
    pub fn of_source(url: &str) -> Result<Self, Error> {
        Self::of_mysql(Role::Source, url)
    }

    /// Reads the option that names a MySQL server in this role.
    pub fn of_mysql(role: Role, url: &str) -> Result<Self, Error> {
        let mysql = UrlScheme {
            name: "mysql",
            role,
            port: 3306,
            ssl_mode: None,
        };
        let option = role.option();
        let (url, form) = (
            url.trim(),
            "Write it as mysql://user[:password]@host[:port]",
        );
        let rest = url.split_at_checked(mysql.name.len());
        let Some((_, rest)) = rest.filter(|(scheme, rest)| {
            scheme.eq_ignore_ascii_case(mysql.name) && rest.starts_with("://")
        }) else {
            return Err(Error::usage(
                format!(
                    "the {option} URL does not start with mysql://, which serves for MariaDB too"
                ),
                form,
            ));
        };
        if rest
            .rsplit_once('@')
            .is_none_or(|(before, _)| before == "://")
        {
            return Err(Error::usage(
                format!("the {option} URL names no user"),
                form,
            ));
        }
        let (url, parameters) = Self::parse(&mysql, rest)?;
        parameters.finish().map(|()| url)
    }

    /// Reads what follows the scheme. The parameters are those that remain.
    pub fn parse(scheme: &UrlScheme, rest: &str) -> Result<(Self, Parameters), Error> {
        let (name, is_source) = (scheme.name, scheme.role == Role::Source);
        let subject = match scheme.role {
            Role::Sink => format!("the {name} sink"),
            role => format!("the {} URL", role.option()),
        };
        let invalid = |what: &str, remedy: &str| Error::usage(format!("{subject} {what}"), remedy);
        let form = &format!("Write it as {name}://[user[:password]@]host[:port]");
        let whole = format!("{name}{rest}");
        let rest = rest
            .strip_prefix("://")
            .ok_or_else(|| invalid("names no host", form))?;
        // The last @ ends the password, so that only % needs escaping in it.
        let (account, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // Otherwise the end of a file's name would be taken for the host, and be sent the password.
        let has_parameters = match account.split_once('?') {
            _ if is_source => normalise(account).contains("?ssl-"),
            found => found.is_some_and(|(_, after)| after.contains('=')),
        };
        if has_parameters {
            return Err(invalid(
                "has an @ after its parameters begin",
                "Write an @ in a parameter as %40, and a ? in the password as %3F",
            ));
        }
        let (user, password) = account
            .split_once(':')
            .map_or((account, None), |(user, password)| (user, Some(password)));
        let user = percent_decode_str(user).decode_utf8().ok();
        let user = user
            .filter(|user| !user.contains('\0'))
            .ok_or_else(|| invalid("has a user name that is not text", form))?;

        let (hosts, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let hosts = hosts.strip_suffix('/').unwrap_or(hosts);
        if hosts.contains('/') {
            return Err(invalid(
                "names a database or a path",
                "Leave it out, and choose tables with --include 'db.*'",
            ));
        }
        let hosts: Option<_> = hosts
            .split(',')
            .map(|host| Host::parse(host, scheme.port))
            .collect();
        let hosts = hosts.ok_or_else(|| {
            invalid(
                "has an invalid host or port",
                "Write each as host, host:port or, for IPv6, [address]:port",
            )
        })?;

        let mut parameters = Parameters::parse(subject.clone(), parameters);
        // The source takes `--password-file` instead.
        let file = if is_source {
            None
        } else {
            parameters.take_path("password-file")?
        };
        let password = match (password, file) {
            (Some(_), Some(_)) => {
                return Err(invalid("has a password and a file of one", "Leave one out"));
            }
            (None, Some(path)) => Some(Password::from_file("password-file", &path)?),
            (password, None) => password.map(Password::from_url),
        };
        if user.is_empty() && password.is_some() && !is_source {
            return Err(invalid("has a password, but no user", form));
        }
        let mode = parameters.take("ssl-mode", |word| Ok::<_, Infallible>(word.to_owned()))?;
        let mut file = |name| parameters.take_path(name);
        let files = [file("ssl-ca")?, file("ssl-cert")?, file("ssl-key")?];
        let ssl = ssl_settings(
            scheme.role,
            &whole,
            mode.as_deref().or(scheme.ssl_mode),
            files,
        )?;
        Ok((
            Self {
                user: user.into_owned(),
                password,
                hosts,
                ssl,
            },
            parameters,
        ))
    }

    /// For a scheme that says whether there is TLS. `secure` is the name of the one that has it.
    pub fn require_tls_of(
        &self,
        scheme: &UrlScheme,
        secure: &str,
        parameters: &Parameters,
    ) -> Result<(), Error> {
        let is_plain = matches!(self.ssl.mode, SslMode::Disabled | SslMode::Unchosen);
        if self.ssl.mode == SslMode::Preferred
            || scheme.ssl_mode.is_some() == is_plain
            || is_plain && self.ssl.identity.is_some()
        {
            return Err(parameters.invalid(
                "has ssl- parameters that contradict its scheme",
                &format!("For TLS use {secure}://, with no ssl-mode or with required, verify_ca or verify_identity"),
            ));
        }
        self.ssl.load().map(drop)
    }

    /// Reads the password's file again, if there is one.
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

/// Validates the values of `ssl-mode`, and of `ssl-ca`, `ssl-cert` and `ssl-key`.
fn ssl_settings(
    role: Role,
    url: &str,
    mode: Option<&str>,
    [ca, certificate, key]: [Option<PathBuf>; 3],
) -> Result<TlsSettings, Error> {
    let invalid = |what: &str, remedy: &str| {
        Error::usage(format!("the {} URL {what}", role.option()), remedy)
    };
    let mode = match mode.map(normalise).as_deref() {
        None if ca.is_some() => SslMode::VerifyCa,
        Some("disabled") => SslMode::Disabled,
        None => SslMode::Unchosen,
        Some("preferred") => SslMode::Preferred,
        Some("required") => SslMode::Required,
        Some("verify-ca") => SslMode::VerifyCa,
        Some("verify-identity") => SslMode::VerifyIdentity,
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
        _ if mode == SslMode::Disabled => {
            return Err(invalid(
                "gives a client certificate, but ssl-mode=disabled",
                "Choose another ssl-mode, or leave ssl-cert and ssl-key out",
            ));
        }
        (Some(certificate), Some(key)) => Some(ClientIdentity { certificate, key }),
        _ => {
            return Err(invalid(
                "gives only one of ssl-cert and ssl-key",
                "Give both; they may name the same file",
            ));
        }
    };
    Ok(TlsSettings {
        role,
        mode,
        ca,
        identity,
        url: mask_password(url.trim_end_matches(['?', '&'])),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_awkward_passwords_and_several_hosts() {
        let url = ServerUrl::of_source("MySQL://a%40b:p@ss:/?%25@db1,[::1]:3307/").unwrap();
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
            let error = ServerUrl::of_source(url).err().unwrap().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }

    fn settings(parameters: &str) -> Result<TlsSettings, Error> {
        ServerUrl::of_source(&format!("mysql://u@h/?{parameters}")).map(|url| url.ssl)
    }

    #[test]
    fn reads_the_mode_in_any_spelling() {
        for (parameters, mode) in [
            ("", SslMode::Unchosen),
            ("ssl-mode=DISABLED", SslMode::Disabled),
            ("ssl-mode=preferred", SslMode::Preferred),
            ("SSL_MODE=Required&", SslMode::Required),
            ("ssl-mode=VERIFY_CA", SslMode::VerifyCa),
            ("ssl-mode=verify-identity", SslMode::VerifyIdentity),
            ("ssl-ca=ca.pem", SslMode::VerifyCa),
        ] {
            assert_eq!(settings(parameters).unwrap().mode, mode, "{parameters}");
        }
    }

    #[test]
    fn keeps_the_spelling_of_paths() {
        let ssl = settings("ssl_ca=/My_CA%40%26+.pem&ssl-cert=C&ssl-key=K=").unwrap();
        let ClientIdentity { certificate, key } = ssl.identity.unwrap();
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
