//! `//[user[:password]@]host[:port][,host[:port]...][?parameters]`, for the sinks that are servers.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use binspool_types::error::Error;
use binspool_types::server::Role;
use percent_encoding::percent_decode_str;

use super::url::Parameters;
use crate::password::Password;
use crate::source_url::{self, Host, SourceUrl};

pub struct Defaults {
    pub kind: &'static str,
    pub port: u16,
    /// What the scheme implies.
    pub ssl_mode: Option<&'static str>,
}

/// The user is empty if there is none. The parameters are those that remain.
pub fn parse(rest: &str, defaults: &Defaults) -> Result<(SourceUrl, Parameters), Error> {
    let kind = defaults.kind;
    let invalid =
        |what: &str, remedy: &str| Error::usage(format!("the {kind} sink {what}"), remedy);
    let form = format!("Write it as {kind}://[user[:password]@]host[:port]");
    let whole = format!("{kind}{rest}");
    let rest = rest
        .strip_prefix("://")
        .ok_or_else(|| invalid("names no host", &form))?;
    // The last @ ends the password, so that only % needs escaping in it.
    let (account, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    if account
        .split_once('?')
        .is_some_and(|(_, after)| after.contains('='))
    {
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
        .ok_or_else(|| invalid("has a user name that is not text", &form))?;
    let (hosts, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let hosts = hosts.strip_suffix('/').unwrap_or(hosts).split(',');
    let hosts = hosts
        .map(|host| source_url::parse_host(host, defaults.port).filter(|_| !host.contains('/')))
        .collect::<Option<_>>()
        .ok_or_else(|| invalid("has an invalid host or port, or a path", &form))?;

    let mut parameters = Parameters::parse(kind, parameters)?;
    let text = |value: &str| Ok::<_, Infallible>(value.to_owned());
    let password = match (password, parameters.take("password-file", text)?) {
        (Some(_), Some(_)) => {
            return Err(invalid("has a password and a file of one", "Leave one out"));
        }
        (None, Some(path)) => Some(Password::from_file("password-file", Path::new(&path))?),
        (password, None) => password.map(Password::from_url),
    };
    if user.is_empty() && password.is_some() {
        return Err(invalid("has a password, but no user", &form));
    }
    let mode = parameters.take("ssl-mode", text)?;
    let mut file = |name| parameters.take(name, str::parse::<PathBuf>);
    let [ca, certificate, key] = [file("ssl-ca")?, file("ssl-cert")?, file("ssl-key")?];
    let mode = mode.as_deref().or(defaults.ssl_mode);
    let url = SourceUrl {
        user: user.into_owned(),
        password,
        hosts,
        ssl: source_url::ssl_settings(Role::Sink, &whole, mode, [ca, certificate, key])?,
    };
    Ok((url, parameters))
}

pub fn name(kind: &str, hosts: &[Host]) -> String {
    let mut hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
    hosts.sort();
    super::fitting(format!("{kind}://{}", hosts.join(",")))
}
