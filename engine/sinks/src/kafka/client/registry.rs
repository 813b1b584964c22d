//! The schema registry's URL, and its transport on the HTTP client.

use std::cell::RefCell;
use std::time::Duration;

use binspool_io::tls::SslMode;
use binspool_io::url::{Parameters, ServerUrl, UrlScheme};
use binspool_types::error::Error;
use binspool_types::server::Role;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::http_client::{
    AnswerLimit, Body, HeaderMap, HeaderValue, HttpClient, Method, Request, basic_authorization,
    header,
};
use crate::kafka::transport::{RegistryAnswer, RegistryTransport};

const TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_ANSWER: usize = 32 << 20;
const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

#[derive(Clone)]
pub struct RegistryUrl {
    server: ServerUrl,
    /// Empty, or from its first `/`.
    path: String,
}

pub struct RegistryClient {
    url: RegistryUrl,
    http: RefCell<Option<HttpClient>>,
}

impl RegistryUrl {
    /// Takes `schema-registry` and `schema-registry.NAME`. No error repeats their values.
    pub fn take(parameters: &mut Parameters) -> Result<Option<Self>, Error> {
        let url = parameters.take("schema-registry", str::parse::<String>)?;
        let mut settings = parameters.take_prefixed("schema-registry.NAME")?;
        let invalid = |what: &str, remedy| {
            parameters.invalid(&format!("has a schema-registry {what}"), remedy)
        };
        let form = "Write schema-registry=https://host[:port][/path], and the login as schema-registry.user and schema-registry.password-file";
        let Some(url) = url else {
            return match settings.is_empty() {
                true => Ok(None),
                false => Err(invalid("setting, but no URL", form)),
            };
        };
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let has_tls = match &*scheme.to_ascii_lowercase() {
            "https" => true,
            "http" => false,
            _ => {
                return Err(invalid(
                    "that starts with neither http:// nor https://",
                    form,
                ));
            }
        };
        // Nothing would hide a password there from the messages that show the sink's URL.
        if !rest
            .bytes()
            .all(|it| it.is_ascii_graphic() && !b"@?#\"<>\\^`{|}".contains(&it))
        {
            return Err(invalid("with more than hosts and a path", form));
        }
        let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let user = settings.iter().position(|(name, _)| name == "user");
        let account = user.map_or(String::new(), |at| encoded(&settings.remove(at).1) + "@");
        let query = settings
            .iter()
            .map(|(name, value)| format!("{}={}", name.replace('@', "_"), encoded(value)));
        let scheme = UrlScheme {
            name: if has_tls { "https" } else { "http" },
            role: Role::Sink,
            port: if has_tls { 443 } else { 80 },
            // No row goes there, so plain text is a risk only for a password.
            ssl_mode: match has_tls {
                true => Some("verify_identity"),
                false => account.is_empty().then_some("disabled"),
            },
        };
        let rest = format!(
            "://{account}{hosts}?{}",
            query.collect::<Vec<_>>().join("&")
        );
        let server = ServerUrl::parse(&scheme, &rest)
            .and_then(|(server, others)| others.finish().map(|()| server))
            .map_err(|error| Error {
                cause: error
                    .cause
                    .replace(&format!("the {} sink", scheme.name), "the schema-registry"),
                ..error
            })?;
        let is_plain = matches!(server.ssl.mode, SslMode::Disabled | SslMode::Unchosen);
        if server.ssl.mode == SslMode::Preferred
            || has_tls == is_plain
            || is_plain && server.ssl.identity.is_some()
        {
            return Err(invalid(
                "whose ssl- settings contradict its scheme",
                "For TLS use https://, with no ssl-mode or with required, verify_ca or verify_identity",
            ));
        }
        if !has_tls
            && server.ssl.mode == SslMode::Unchosen
            && !server.hosts.iter().all(|it| it.is_loopback())
        {
            return Err(invalid(
                "that would get its password in plain text",
                "Use https://, or add schema-registry.ssl-mode=disabled",
            ));
        }
        server.ssl.load()?;
        Ok(Some(Self {
            server,
            path: path.trim_end_matches('/').to_owned(),
        }))
    }
}

impl RegistryClient {
    /// The first request connects.
    pub fn new(url: &RegistryUrl) -> Self {
        Self {
            url: url.clone(),
            http: RefCell::default(),
        }
    }
}

impl RegistryTransport for RegistryClient {
    fn exchange(&self, path: &str, body: Option<String>) -> Result<RegistryAnswer, Error> {
        let (server, mut http) = (&self.url.server, self.http.borrow_mut());
        let http = match &mut *http {
            Some(http) => http,
            none => none.insert(HttpClient::new(
                server,
                TIMEOUT,
                AnswerLimit::Whole(LONGEST_ANSWER),
            )?),
        };
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
        headers.extend(basic_authorization(server).map(|it| (header::AUTHORIZATION, it)));
        let response = http.send(Request {
            method: if body.is_some() {
                Method::POST
            } else {
                Method::GET
            },
            path: &format!("{}{path}", self.url.path),
            headers,
            body: Body::Whole(body.unwrap_or_default().into()),
        })?;
        if response.status >= 500 {
            http.leave_host();
        }
        Ok(RegistryAnswer {
            status: response.status,
            body: response.body.into(),
        })
    }
}
