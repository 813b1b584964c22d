//! Hands a request's body to hyper piece by piece, and keeps the connection readable if the server stops taking it.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, watch};

use super::message::{Body, Bytes};

const PIECE_SIZE: u64 = 256 << 10;

impl Body<'_> {
    pub(super) fn length(&self) -> u64 {
        match self {
            Self::Whole(bytes) => bytes.len() as u64,
            Self::Streamed(length, _) => *length,
        }
    }

    /// `None` at the end.
    pub(super) fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        let size = self.length().min(PIECE_SIZE);
        Ok(match self {
            _ if size == 0 => None,
            Self::Whole(bytes) => Some(bytes.split_to(size as usize)),
            Self::Streamed(length, source) => {
                let mut piece = vec![0; size as usize];
                source.read_exact(&mut piece)?;
                *length -= size;
                Some(piece.into())
            }
        })
    }
}

pub struct Pieces {
    pub receiver: mpsc::Receiver<Bytes>,
    pub remaining: u64,
}

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = std::task::ready!(self.receiver.poll_recv(context));
        self.remaining -= piece.as_ref().map_or(0, |it| it.len() as u64);
        Poll::Ready(piece.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining)
    }
}

/// A server may answer and close before it has read the body, as with status 413. A write that fails for
/// that reason would hide the answer, so it is left to the next read to say how the connection ended.
pub struct WatchedStream<S> {
    pub stream: S,
    /// Says whether hyper has written all that it holds.
    pub flushes: watch::Sender<bool>,
}

fn unless_closed<T>(result: io::Result<T>, instead: T) -> io::Result<T> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    match result {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(instead),
        result => result,
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.flushes.send_replace(false);
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        written.map(|result| unless_closed(result, bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.flushes.send_replace(flushed.is_ready());
        flushed.map(|result| unless_closed(result, ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
