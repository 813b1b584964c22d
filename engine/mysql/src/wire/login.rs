//! From the server's greeting to its OK.

use std::fmt;

use binspool_types::error::{Error, Malformed};
use binspool_types::server::{Role, ServerError, ServerVersion};
use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::constants::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;

use super::packet::{EOF, ERR, OK, protocol_error};
use super::server_key;
use crate::stream_error::StreamError;

const MORE_DATA: u8 = 0x01;
const MAX_EVENT_SIZE: u32 = 1 << 30;
const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_LONG_PASSWORD
    .union(CapabilityFlags::CLIENT_PROTOCOL_41)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);
const NEEDS_TLS: u16 = 3159;
/// Errors that say the account or its password is wrong, locked or expired.
const ACCOUNT_ERRORS: [u16; 11] = [
    1044, 1045, 1130, 1251, 1524, 1698, 1820, 1862, 3118, 3159, 4151,
];

/// When to encrypt. Which certificates to trust is the driver's matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tls {
    #[default]
    Off,
    /// As `IfOffered`, where the user has chosen no mode. No password goes out in clear text.
    Unchosen,
    IfOffered,
    Required,
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: String,
    pub password: Vec<u8>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

pub(super) struct Login {
    role: Role,
    credentials: Credentials,
    tls: Tls,
    is_encrypted: bool,
    /// The server's version and the authentication plugin. `None` until the greeting has come.
    exchange: Option<(ServerVersion, AuthProc)>,
    nonce: Vec<u8>,
}

pub(super) enum LoginStep {
    Send(Vec<u8>),
    /// Send the first message in the clear, start TLS, and send the second through it.
    StartTls(Vec<u8>, Vec<u8>),
    Wait,
    Done(ServerVersion),
}

impl Login {
    pub fn new(role: Role, credentials: Credentials, tls: Tls) -> Self {
        Self {
            role,
            credentials,
            tls,
            is_encrypted: false,
            exchange: None,
            nonce: Vec::new(),
        }
    }

    pub fn handle(&mut self, message: &[u8]) -> Result<LoginStep, StreamError> {
        let version = self.exchange.as_ref().map(|(version, _)| *version);
        match (message, version) {
            ([ERR, error @ ..], _) => {
                let error = ServerError::parse(error).map_err(protocol_error)?;
                Err(refusal(&error, self.role))
            }
            (_, None) => self.greet(message),
            ([OK, ..], Some(version)) => Ok(LoginStep::Done(version)),
            ([EOF, switch @ ..], Some(version)) => {
                let name_end = switch
                    .iter()
                    .position(|&byte| byte == 0)
                    .unwrap_or(switch.len());
                let plugin = AuthPlugin::from_bytes(&switch[..name_end]);
                let nonce = switch.get(name_end + 1..).unwrap_or_default();
                // Only a 20-byte nonce is followed by a zero byte that is no part of it.
                self.nonce = if nonce.len() == 21 {
                    &nonce[..20]
                } else {
                    nonce
                }
                .to_vec();
                self.start(version, &plugin).map(LoginStep::Send)
            }
            ([MORE_DATA, challenge @ ..], _) => {
                let is_parsec = matches!(self.exchange, Some((_, AuthProc::Parsec(_))));
                if challenge.len() > 1
                    && !is_parsec
                    && !server_key::can_encrypt(challenge, self.credentials.password.len())
                {
                    return Err(Error::usage(
                        "the server's RSA key is unreadable, or too small for this password",
                        "Connect with TLS, use a shorter password, or give the server a new key pair",
                    )
                    .into());
                }
                Ok(self
                    .answer(challenge)?
                    .map_or(LoginStep::Wait, LoginStep::Send))
            }
            // Early 11.x servers send parsec's salt without the byte that announces more data.
            ([b'P', ..], _) if matches!(self.exchange, Some((_, AuthProc::Parsec(_)))) => Ok(self
                .answer(message)?
                .map_or(LoginStep::Wait, LoginStep::Send)),
            _ => Err(protocol_error(Malformed(
                "an unexpected message came during login",
            ))),
        }
    }

    fn greet(&mut self, message: &[u8]) -> Result<LoginStep, StreamError> {
        let greeting: HandshakePacket<'_> = Some(message)
            .filter(|message| is_safe_greeting(message))
            .and_then(|message| ParseBuf(message).parse(()).ok())
            .ok_or_else(|| protocol_error(Malformed("the greeting is not a MySQL server's")))?;
        let version = ServerVersion::parse(&greeting.server_version_str());
        // The greeting names the server's default. If the account has another, the server asks for a switch.
        let plugin = match greeting.auth_plugin() {
            Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
            _ => AuthPlugin::MysqlNativePassword,
        };
        self.is_encrypted = self.tls != Tls::Off
            && greeting
                .capabilities()
                .contains(CapabilityFlags::CLIENT_SSL);
        if self.tls == Tls::Required && !self.is_encrypted {
            return Err(no_tls_offered().into());
        }
        let mut capabilities = CAPABILITIES & greeting.capabilities();
        capabilities.set(CapabilityFlags::CLIENT_SSL, self.is_encrypted);
        self.nonce = greeting.nonce();
        let proof = self.start(version, &plugin)?;
        let response = HandshakeResponse::new(
            Some(proof),
            (5, 7, 0),
            Some(self.credentials.user.as_bytes()),
            None::<&[u8]>,
            Some(plugin),
            capabilities,
            None,
            MAX_EVENT_SIZE,
        );
        let (mut request, mut answer) = (Vec::new(), Vec::new());
        response.serialize(&mut answer);
        if !self.is_encrypted {
            return Ok(LoginStep::Send(answer));
        }
        SslRequest::new(capabilities, MAX_EVENT_SIZE, response.collation()).serialize(&mut request);
        Ok(LoginStep::StartTls(request, answer))
    }

    fn start(
        &mut self,
        version: ServerVersion,
        plugin: &AuthPlugin<'_>,
    ) -> Result<Vec<u8>, StreamError> {
        if *plugin == AuthPlugin::MysqlClearPassword && !self.is_encrypted {
            return Err(Error::usage(
                "the account wants its password in clear text, which binspool sends only over TLS",
                "Give the server a certificate, and use ssl-mode=required or a stricter one",
            )
            .into());
        }
        if *plugin == AuthPlugin::MysqlClearPassword && self.tls == Tls::Unchosen {
            return Err(Error::usage(
                "the server wants the password in clear text, and nothing has proved which server it is",
                "Add ssl-mode=verify_identity or ssl-ca=FILE to its URL, or ssl-mode=required to trust any certificate",
            )
            .into());
        }
        let supported = matches!(
            plugin,
            AuthPlugin::MysqlClearPassword
                | AuthPlugin::MysqlNativePassword
                | AuthPlugin::CachingSha2Password
                | AuthPlugin::Sha256Password
                | AuthPlugin::Ed25519
                | AuthPlugin::Parsec
        );
        let method = AuthProc::init(plugin).ok().filter(|_| supported).ok_or_else(|| {
            Error::usage(
                format!("the account logs in with {}, which binspool does not offer", plugin.as_bytes().escape_ascii()),
                "Use an account with caching_sha2_password, mysql_native_password, sha256_password, ed25519 or parsec",
            )
        })?;
        self.exchange = Some((version, method));
        Ok(self.answer(&self.nonce.clone())?.unwrap_or_default())
    }

    fn answer(&mut self, challenge: &[u8]) -> Result<Option<Vec<u8>>, StreamError> {
        let secrets = Secrets {
            password: &self.credentials.password,
            nonce: &self.nonce,
            is_encrypted: self.is_encrypted,
        };
        let response = self
            .exchange
            .as_mut()
            .and_then(|(_, method)| method.run(secrets, challenge).ok());
        let response =
            response.ok_or_else(|| protocol_error(Malformed("the login challenge is invalid")))?;
        Ok(response.data().map(<[u8]>::to_vec))
    }
}

pub fn no_tls_offered() -> Error {
    Error::usage(
        "the server offers no TLS, which this ssl-mode requires",
        "Give the server a certificate, or use ssl-mode=preferred",
    )
}

/// `mysql_common` overflows on a nonce length of 128 or more.
fn is_safe_greeting(message: &[u8]) -> bool {
    const VERSION_END_TO_NONCE_LENGTH: usize = 21;
    let version_end = message.iter().position(|&byte| byte == 0);
    let nonce_length = version_end.and_then(|end| message.get(end + VERSION_END_TO_NONCE_LENGTH));
    message.first() == Some(&10) && nonce_length.is_some_and(|&length| length < 128)
}

fn refusal(error: &ServerError, role: Role) -> StreamError {
    if !ACCOUNT_ERRORS.contains(&error.code) {
        return StreamError::Connection(format!(
            "the server turned the connection away with {error}"
        ));
    }
    if error.code == NEEDS_TLS {
        return Error::usage(
            format!("the server refused the login with {error}"),
            "Use ssl-mode=required or a stricter one",
        )
        .into();
    }
    let places = match role {
        Role::Source => {
            "the URL, BINSPOOL_PASSWORD or --password-file, where spaces at the end count"
        }
        Role::Sink | Role::Reverted => {
            "the URL or its password-file, where spaces at the end count"
        }
    };
    Error::usage(
        format!("the server refused the login with {error}"),
        format!("Check the user and the password (in {places}), that the account may connect from this host, and whether it requires TLS or a client certificate"),
    )
    .into()
}

struct Secrets<'a> {
    password: &'a [u8],
    nonce: &'a [u8],
    is_encrypted: bool,
}

impl Context for Secrets<'_> {
    fn pass(&self) -> &[u8] {
        self.password
    }

    fn is_ipc_transport(&self) -> bool {
        false
    }

    fn is_tls_transport(&self) -> bool {
        self.is_encrypted
    }

    fn scramble(&self) -> &[u8] {
        self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}
