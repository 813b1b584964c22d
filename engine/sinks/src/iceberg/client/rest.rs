//! The connection to a REST catalog, and the login there.

use binspool_io::password::Password;
use binspool_io::tls::SslMode;
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;
use hyper::Uri;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::http::{TIMEOUT, server_of};
use super::s3::S3Client;
use crate::http_client::{
    AnswerLimit, Body, HeaderMap, HeaderValue, HttpClient, Method, Request, Response, header,
};

const LONGEST_ANSWER: usize = 64 << 20;

#[derive(Clone)]
pub struct RestSettings {
    pub url: ServerUrl,
    /// Up to and with `/v1`.
    pub path: String,
    pub login: Login,
}

#[derive(Clone)]
pub enum Login {
    None,
    Token(Password),
    /// OAuth 2 with the URL's user and password as the client's. Without `server`, the catalog gives the token.
    OAuth {
        scope: String,
        server: Option<Uri>,
    },
    /// AWS's signature, with the name of the service.
    SigV4(String),
}

pub struct RestClient {
    settings: RestSettings,
    http: Option<HttpClient>,
    oauth_token: Option<Vec<u8>>,
}

fn client(url: &ServerUrl) -> Result<HttpClient, Error> {
    HttpClient::new(url, TIMEOUT, AnswerLimit::Whole(LONGEST_ANSWER))
}

fn content_type(kind: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(kind))])
}

impl RestClient {
    pub fn new(settings: RestSettings) -> Self {
        Self {
            settings,
            http: None,
            oauth_token: None,
        }
    }

    fn send(&mut self, request: Request<'_>) -> Result<Response, Error> {
        match &mut self.http {
            Some(http) => http,
            none => none.insert(client(&self.settings.url)?),
        }
        .send(request)
    }

    pub fn request(
        &mut self,
        s3: &S3Client,
        method: &Method,
        path: &str,
        body: String,
    ) -> Result<Response, Error> {
        let path = format!("{}{path}", self.settings.path);
        loop {
            let (had_token, headers) = (
                self.oauth_token.is_some(),
                self.headers(s3, method, &path, &body)?,
            );
            let response = self.send(Request {
                method: method.clone(),
                path: &path,
                headers,
                body: Body::Whole(body.clone().into()),
            })?;
            // A token that has expired is replaced once.
            if !had_token || ![401, 419].contains(&response.status) {
                return Ok(response);
            }
            self.oauth_token = None;
        }
    }

    fn headers(
        &mut self,
        s3: &S3Client,
        method: &Method,
        path: &str,
        body: &str,
    ) -> Result<HeaderMap, Error> {
        let mut headers = content_type("application/json");
        headers.insert(
            "x-iceberg-access-delegation",
            HeaderValue::from_static("vended-credentials"),
        );
        let token = match self.settings.login.clone() {
            Login::None => return Ok(headers),
            Login::Token(token) => token.current(),
            Login::OAuth { scope, server } => {
                let token = self
                    .oauth_token
                    .take()
                    .map_or_else(|| self.fetch_token(&scope, server.as_ref()), Ok)?;
                self.oauth_token.insert(token).clone()
            }
            Login::SigV4(service) => {
                let url = &self.settings.url;
                let scheme = if matches!(url.ssl.mode, SslMode::Disabled | SslMode::Unchosen) {
                    "http"
                } else {
                    "https"
                };
                let request = hyper::Request::builder()
                    .method(method)
                    .uri(format!("{scheme}://{}{path}", url.hosts[0]))
                    .body(body.to_owned().into());
                let mut request = request.map_err(|why| {
                    Error::usage(
                        format!("a request cannot be signed: {why}"),
                        "Check the sink's URL",
                    )
                })?;
                *request.headers_mut() = headers;
                return s3
                    .sign(&mut request, &service)
                    .map(|()| request.into_parts().0.headers);
            }
        };
        let value = HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat());
        headers.insert(
            header::AUTHORIZATION,
            value.map_err(|_| {
                Error::usage(
                    "its token is not one line of text",
                    "Put only the token into token-file",
                )
            })?,
        );
        Ok(headers)
    }

    fn fetch_token(&mut self, scope: &str, server: Option<&Uri>) -> Result<Vec<u8>, Error> {
        let client_login = self.settings.url.credentials();
        let [id, secret, scope] = [
            client_login.user.as_bytes(),
            &client_login.password,
            scope.as_bytes(),
        ]
        .map(|it| percent_encode(it, NON_ALPHANUMERIC));
        let form = format!(
            "grant_type=client_credentials&client_id={id}&client_secret={secret}&scope={scope}"
        );
        let path = server.and_then(Uri::path_and_query).map_or_else(
            || format!("{}/oauth/tokens", self.settings.path),
            ToString::to_string,
        );
        let request = Request {
            method: Method::POST,
            path: &path,
            headers: content_type("application/x-www-form-urlencoded"),
            body: Body::Whole(form.into()),
        };
        let response = match server {
            Some(server) => client(&server_of(server, "")?)?.send(request)?,
            None => self.send(request)?,
        };
        let answer: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
        // The answer could repeat the secret, so only its status is shown.
        let cause = || {
            format!(
                "the request for an OAuth token gets status {}",
                response.status
            )
        };
        match (response.status, answer["access_token"].as_str()) {
            (200, Some(token)) => Ok(token.into()),
            (408 | 429 | 500.., _) => Err(Error::transient(cause(), "Check that server's log")),
            _ => Err(Error::usage(
                cause(),
                "Check the client's id and secret, scope= and oauth-url=",
            )),
        }
    }
}
