//! Connects and logs in.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use binspool_io::blocking::{keep_alive, unreachable};
use binspool_io::network::{NetStream, Tcp};
use binspool_io::tls::SslMode;
use binspool_io::url::ServerUrl;
use binspool_types::error::Error;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, NoTls, config};

use super::failure::Failure;

/// The start of the server's first message, if it asks for the password itself.
const WANTS_CLEAR_TEXT: [u8; 9] = [b'R', 0, 0, 0, 8, 0, 0, 0, 3];

/// The task moves the connection's bytes, and ends once the client is dropped.
pub async fn log_in(url: &ServerUrl, database: &str) -> Result<(Client, JoinHandle<()>), Failure> {
    let (stream, mode) = Tcp::new(url)?
        .connect_to_postgres(0)
        .await
        .map_err(unreachable)?;
    keep_alive(&stream).map_err(unreachable)?;
    let credentials = url.credentials();
    let mut config = Config::new();
    config
        .user(&credentials.user)
        .password(&credentials.password)
        .dbname(database)
        .application_name("binspool")
        // The stream has its TLS already.
        .ssl_mode(config::SslMode::Disable);
    let first_bytes = (mode == SslMode::Unchosen).then(Vec::new);
    let (client, connection) = config
        .connect_raw(
            Guarded {
                stream,
                first_bytes,
            },
            NoTls,
        )
        .await?;
    // The client learns of a failure from its next call.
    Ok((client, tokio::spawn(async { drop(connection.await) })))
}

/// Unless an `ssl-mode` was chosen, no password goes out in clear text.
struct Guarded {
    stream: NetStream,
    /// `None` once it is known that the server does not ask for that, or may.
    first_bytes: Option<Vec<u8>>,
}

impl AsyncRead for Guarded {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if let Some(first) = &mut self.first_bytes {
            first.extend_from_slice(&buffer.filled()[start..]);
            if first.starts_with(&WANTS_CLEAR_TEXT) {
                return Poll::Ready(Err(io::Error::other(Error::usage(
                    "the server asks for the password in clear text",
                    "Use scram-sha-256 in its pg_hba.conf, or choose an ssl-mode for the sink",
                ))));
            }
        }
        self.first_bytes
            .take_if(|it| it.len() >= WANTS_CLEAR_TEXT.len());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Guarded {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
