//! Carries out a capture's commands on tokio. It decides nothing.

use std::future::{Future, pending, poll_fn};
use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use binspool_capture::capture::{Capture, Command, Config, Lane, Status};
use binspool_capture::notice::Notice;
use binspool_capture::snapshot::{Request, RowRepair, Wishes};
use binspool_io::network::Network;
use binspool_log::storage::{DiskJob, Mark};
use binspool_types::error::Error;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

const STATUS_INTERVAL: Duration = Duration::from_millis(250);

/// Runs disk jobs, one at a time, while the network goes on.
pub trait DiskRunner {
    fn start(&mut self, job: DiskJob);

    /// Waits for the job, or forever if there is none. Dropping the future must not lose the job.
    fn finished(&mut self) -> impl Future<Output = DiskJob>;
}

pub trait Observer {
    fn notice(&mut self, notice: &Notice);

    fn committed(&mut self, mark: &Mark);

    /// Asked at the start and four times a second: all that `resnapshot` has asked for, if that has changed.
    fn requests(&mut self) -> Option<Vec<Request>> {
        None
    }

    /// Likewise, all that the sinks want copied.
    fn wishes(&mut self) -> Option<Wishes> {
        None
    }

    /// Likewise, what `diff --repair` has last asked for.
    fn row_repair(&mut self) -> Option<RowRepair> {
        None
    }

    /// Likewise, a configuration with other sinks.
    fn sinks(&mut self) -> Option<Config> {
        None
    }

    /// Asked four times a second.
    fn alarm(&mut self) -> Option<Alarm> {
        None
    }

    /// Called four times a second, and at the end.
    fn status(&mut self, _status: Status) {}
}

/// What capture cannot see for itself.
pub enum Alarm {
    /// The server must be inspected anew, for this reason.
    Reconnect(&'static str),
    Fail(Error),
}

/// Captures until the end point, a failure, or `stop`.
pub async fn drive(
    config: Config,
    network: &impl Network,
    disk: &mut impl DiskRunner,
    observer: &mut impl Observer,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let epoch = Instant::now();
    let lanes = Lane::all(&config).into_iter();
    let mut sockets: Vec<_> = lanes
        .map(|lane| Socket::new(lane, config.limits.log.frame))
        .collect();
    let mut last_served = 0;
    let mut capture = Capture::new(config, epoch.elapsed());
    let mut stop = pin!(stop);
    let mut is_stopping = false;

    let mut status_at = Duration::ZERO;
    let mut timer = pin!(sleep_until(epoch));
    loop {
        while let Some(command) = capture.poll(epoch.elapsed()) {
            match command {
                Command::Connect(lane, host) => {
                    let socket = &mut sockets[lane.index()];
                    (socket.host, socket.state) = (
                        host,
                        SocketState::Connecting(Box::pin(network.connect(host))),
                    );
                }
                Command::StartTls(lane, request) => {
                    sockets[lane.index()].start_tls(request, network)
                }
                Command::Send(lane, bytes) => sockets[lane.index()].unsent.extend(bytes),
                Command::Disconnect(lane) => sockets[lane.index()].close(),
                Command::Disk(job) => disk.start(job),
                Command::Committed(mark) => observer.committed(&mark),
                Command::Notice(notice) => observer.notice(&notice),
                Command::Exit(result) => {
                    observer.status(capture.status(epoch.elapsed()));
                    return result;
                }
            }
        }
        let now = epoch.elapsed();
        if now >= status_at {
            observer.status(capture.status(now));
            status_at = now + STATUS_INTERVAL;
            if let Some(requests) = observer.requests() {
                capture.handle_requests(requests);
            }
            if let Some(config) = observer.sinks() {
                capture.set_sinks(config);
            }
            if let Some(repair) = observer.row_repair() {
                capture.handle_row_repair(repair);
            }
            if let Some(wishes) = observer.wishes() {
                capture.handle_wishes(wishes);
            }
            match observer.alarm() {
                Some(Alarm::Reconnect(reason)) => {
                    capture.handle_disconnected(now, Lane::Binlog, reason)
                }
                Some(Alarm::Fail(error)) => capture.fail(now, error),
                None => {}
            }
            continue;
        }
        // A chunk is short, and a backlog in the binlog must not starve it.
        let has_unread =
            |it: &&mut Socket<_>| !it.unread.is_empty() && capture.wants_bytes(it.lane);
        if let Some(socket) = sockets.iter_mut().rfind(has_unread) {
            let Socket {
                lane,
                buffer,
                unread,
                ..
            } = socket;
            unread.start += capture.handle_bytes(epoch.elapsed(), *lane, &buffer[unread.clone()]);
            continue;
        }
        // Waking early does no harm, so the timer is set anew only if it must fire sooner, or has fired.
        let wake_at = epoch + capture.wake_at().map_or(status_at, |at| at.min(status_at));
        if wake_at < timer.deadline() || timer.is_elapsed() {
            timer.as_mut().reset(wake_at);
        }
        tokio::select! {
            biased;
            () = &mut stop, if !is_stopping => {
                is_stopping = true;
                capture.stop(epoch.elapsed());
            }
            job = disk.finished() => capture.handle_disk(epoch.elapsed(), job),
            (index, event) = any_event(&mut sockets, last_served, &capture) => {
                last_served = index;
                sockets[index].report(event, network, &mut capture, epoch.elapsed());
            }
            () = &mut timer => {}
        }
    }
}

/// Waits until one of the sockets has done something. They take turns, so that a fast one starves no other.
async fn any_event<'a, S: AsyncRead + AsyncWrite + Unpin + 'a>(
    sockets: &mut [Socket<'a, S>],
    last_served: usize,
    capture: &Capture,
) -> (usize, io::Result<SocketEvent>) {
    poll_fn(|context| {
        for turn in 1..=sockets.len() {
            let index = (last_served + turn) % sockets.len();
            let may_read = capture.wants_bytes(sockets[index].lane);
            if let Poll::Ready(event) = pin!(sockets[index].work(may_read)).poll(context) {
                return Poll::Ready((index, event));
            }
        }
        Poll::Pending
    })
    .await
}

struct Socket<'a, S> {
    lane: Lane,
    state: SocketState<'a, S>,
    host: usize,
    buffer: Vec<u8>,
    unread: Range<usize>,
    unsent: Vec<u8>,
}

enum SocketState<'a, S> {
    Closed,
    Connecting(Pin<Box<dyn Future<Output = io::Result<S>> + 'a>>),
    Open(S),
}

enum SocketEvent {
    Connected,
    Transfer,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin + 'a> Socket<'a, S> {
    fn new(lane: Lane, read_size: usize) -> Self {
        Self {
            lane,
            state: SocketState::Closed,
            host: 0,
            buffer: vec![0; read_size],
            unread: 0..0,
            unsent: Vec::new(),
        }
    }

    fn start_tls(&mut self, request: Vec<u8>, network: &'a impl Network<Stream = S>) {
        let host = self.host;
        if let SocketState::Open(mut stream) =
            std::mem::replace(&mut self.state, SocketState::Closed)
        {
            self.state = SocketState::Connecting(Box::pin(async move {
                stream.write_all(&request).await?;
                network.start_tls(host, stream).await
            }));
        }
    }

    fn report(
        &mut self,
        event: io::Result<SocketEvent>,
        network: &impl Network<Stream = S>,
        capture: &mut Capture,
        now: Duration,
    ) {
        let reported = event.and_then(|event| {
            if let (SocketEvent::Connected, SocketState::Open(stream)) = (event, &self.state) {
                if let Some((credentials, tls)) = network.login(stream)? {
                    capture.set_login(credentials, tls);
                }
                capture.handle_connected(now, self.lane);
            }
            Ok(())
        });
        if let Err(error) = reported {
            self.close();
            match error.downcast::<Error>() {
                Ok(fatal) => capture.fail(now, fatal),
                Err(error) => capture.handle_disconnected(now, self.lane, &error.to_string()),
            }
        }
    }

    fn close(&mut self) {
        self.state = SocketState::Closed;
        self.unread = 0..0;
        self.unsent.clear();
    }

    /// Does one thing, or nothing if it is dropped first. The server never speaks while it is being asked.
    async fn work(&mut self, may_read: bool) -> io::Result<SocketEvent> {
        match &mut self.state {
            SocketState::Connecting(connecting) => {
                self.state = SocketState::Open(connecting.await?);
                return Ok(SocketEvent::Connected);
            }
            SocketState::Open(stream) if !self.unsent.is_empty() => {
                match stream.write(&self.unsent).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    count => drop(self.unsent.drain(..count)),
                }
            }
            SocketState::Open(stream) if may_read => {
                match flush_and_read(stream, &mut self.buffer).await? {
                    0 => {
                        return Err(io::Error::new(
                            io::ErrorKind::UnexpectedEof,
                            "the server closed the connection",
                        ));
                    }
                    count => self.unread = 0..count,
                }
            }
            SocketState::Open(_) | SocketState::Closed => pending().await,
        }
        Ok(SocketEvent::Transfer)
    }
}

/// TLS may hold back the end of what was written.
async fn flush_and_read(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    buffer: &mut [u8],
) -> io::Result<usize> {
    stream.flush().await?;
    stream.read(buffer).await
}
