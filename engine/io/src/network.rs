//! Real connections to a server: TCP, and TLS on top once the server's greeting has offered it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use binspool_mysql::wire::{Credentials, Tls, no_tls_offered};
use binspool_types::error::Error;
use binspool_types::server::Role;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::host::Host;
use crate::tls::{self, SslMode};
use crate::url::ServerUrl;

/// Opens connections to a server's hosts. The simulator has its own implementation.
pub trait Network {
    type Stream: AsyncRead + AsyncWrite + Unpin;

    /// Connects to the host with this index.
    fn connect(&self, host: usize) -> impl Future<Output = io::Result<Self::Stream>>;

    /// How to log in on this connection, if not as the config says.
    fn login(&self, _stream: &Self::Stream) -> io::Result<Option<(Credentials, Tls)>> {
        Ok(None)
    }

    /// Encrypts a connection to that host. An error that wraps an [`Error`] ends the run with it.
    fn start_tls(
        &self,
        _host: usize,
        _stream: Self::Stream,
    ) -> impl Future<Output = io::Result<Self::Stream>> {
        async { Err(io::ErrorKind::Unsupported.into()) }
    }
}

/// How TLS starts on a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// After the server's greeting.
    MySql,
    /// Once the server has agreed to an `SSLRequest`.
    Postgres,
    /// At once.
    Tls,
    /// Never.
    Plain,
}

pub struct Tcp {
    url: ServerUrl,
}

impl Tcp {
    /// Fails if a certificate or key that the URL names is unusable.
    pub fn new(url: &ServerUrl) -> Result<Self, Error> {
        url.ssl.load()?;
        Ok(Self { url: url.clone() })
    }

    pub fn role(&self) -> Role {
        self.url.ssl.role
    }

    /// The login knows only that TLS was required, and not that this was for want of an `ssl-mode`.
    pub fn explain(&self, error: Error) -> Error {
        match self.url.ssl.mode {
            SslMode::Unchosen if error == no_tls_offered() => {
                self.url.ssl.unverified("the server offers no TLS")
            }
            _ => error,
        }
    }

    /// Fails if this connection may not stay without TLS.
    pub fn allow_plain(&self, host: usize, stream: &NetStream) -> io::Result<()> {
        if self.settings_for(stream)?.mode.verifies() {
            let why = format!("{} would be reached without TLS", self.url.hosts[host]);
            return Err(io::Error::other(self.url.ssl.unverified(&why)));
        }
        Ok(())
    }

    /// Connects to a PostgreSQL server, and encrypts the connection as the URL says. Also gives the mode that this comes to.
    pub async fn connect_to_postgres(&self, host: usize) -> io::Result<(NetStream, SslMode)> {
        const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
        let mut stream = self.connect(host).await?;
        let mode = self.settings_for(&stream)?.mode;
        if mode == SslMode::Disabled {
            return Ok((stream, mode));
        }
        stream.write_all(&SSL_REQUEST).await?;
        match (stream.read_u8().await?, mode) {
            (b'S', _) => Ok((self.start_tls(host, stream).await?, mode)),
            (b'N', SslMode::Unchosen | SslMode::Preferred) => Ok((stream, mode)),
            (b'N', _) if self.url.ssl.mode == SslMode::Unchosen => {
                Err(io::Error::other(self.explain(no_tls_offered())))
            }
            (b'N', _) => Err(io::Error::other(Error::usage(
                format!(
                    "{} offers no TLS, which the ssl-mode requires",
                    self.url.hosts[host]
                ),
                "Set ssl = on there, or choose another ssl-mode",
            ))),
            _ => Err(io::Error::other(
                "the server does not answer as PostgreSQL does",
            )),
        }
    }

    fn settings_for(&self, stream: &NetStream) -> io::Result<tls::TlsSettings> {
        Ok(self.url.ssl.for_peer(stream.socket().peer_addr()?.ip()))
    }
}

impl Network for Tcp {
    type Stream = NetStream;

    fn login(&self, stream: &NetStream) -> io::Result<Option<(Credentials, Tls)>> {
        let tls = match self.settings_for(stream)?.mode {
            SslMode::Disabled => Tls::Off,
            SslMode::Unchosen => Tls::Unchosen,
            SslMode::Preferred => Tls::IfOffered,
            SslMode::Required | SslMode::VerifyCa | SslMode::VerifyIdentity => Tls::Required,
        };
        Ok(Some((self.url.credentials(), tls)))
    }

    async fn connect(&self, host: usize) -> io::Result<NetStream> {
        let Host { name, port } = &self.url.hosts[host];
        let stream = TcpStream::connect((name.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        Ok(NetStream::Plain(stream))
    }

    async fn start_tls(&self, host: usize, stream: NetStream) -> io::Result<NetStream> {
        let ssl = self.settings_for(&stream)?;
        let NetStream::Plain(stream) = stream else {
            return Ok(stream);
        };
        let host = &self.url.hosts[host];
        let refuse = |error: Error| io::Error::other(ssl.unverified(&error.cause));
        let is_by_default = ssl.mode != self.url.ssl.mode;
        let name = match ServerName::try_from(host.name.clone()) {
            Ok(name) => name,
            // Such as an IPv6 address with a zone.
            Err(_) => stream.peer_addr()?.ip().into(),
        };
        // Loading each time picks up renewed certificates. A failure is transient, as a renewal may be under way.
        let config = match ssl.load() {
            Err(error) if is_by_default && ssl.identity.is_none() => return Err(refuse(error)),
            config => config.map_err(|error| io::Error::other(error.cause))?,
        };
        let peer = Peer {
            host: host.clone(),
            role: self.role(),
        };
        match TlsConnector::from(config).connect(name, stream).await {
            Ok(stream) => Ok(NetStream::Encrypted(Box::new(stream), peer)),
            Err(error) => Err(match explained(&error, &peer) {
                Some(error) if is_by_default => refuse(error),
                Some(error) => io::Error::other(error),
                None => failed_handshake(&error),
            }),
        }
    }
}

fn failed_handshake(error: &io::Error) -> io::Error {
    let text = match tls_error(error) {
        // The server's "Bad handshake" comes in the clear. A timeout causes it too, so this does not end the run.
        Some(rustls::Error::InvalidMessage(_)) => "the server broke off the TLS handshake, \
            as one does that has neither TLS 1.3 nor TLS 1.2 with an ECDHE cipher in GCM or ChaCha20 \
            (ssl-mode=disabled connects without TLS)"
            .to_owned(),
        _ => format!("the TLS handshake failed: {error}"),
    };
    io::Error::new(error.kind(), text)
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// The error that ends the run, if connecting again cannot help.
fn explained(error: &io::Error, peer: &Peer) -> Option<Error> {
    tls::explain(tls_error(error)?, &peer.host, peer.role)
}

/// The server that a TLS error is reported for.
pub struct Peer {
    host: Host,
    role: Role,
}

pub enum NetStream {
    Plain(TcpStream),
    Encrypted(Box<TlsStream<TcpStream>>, Peer),
}

impl NetStream {
    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Encrypted(stream, _) => stream.get_ref().0,
        }
    }

    fn writer(self: Pin<&mut Self>) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream),
            Self::Encrypted(stream, _) => Pin::new(stream),
        }
    }
}

impl AsyncRead for NetStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (stream, peer) = match self.get_mut() {
            Self::Plain(stream) => return Pin::new(stream).poll_read(context, buffer),
            Self::Encrypted(stream, peer) => (Pin::new(stream), peer),
        };
        Poll::Ready(match ready!(stream.poll_read(context, buffer)) {
            // Servers close without `close_notify`. Packets have lengths, so truncation is still detected.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            // Under TLS 1.3 a client certificate is refused only after the handshake.
            result => {
                result.map_err(|error| explained(&error, peer).map_or(error, io::Error::other))
            }
        })
    }
}

impl AsyncWrite for NetStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_shutdown(context)
    }
}
