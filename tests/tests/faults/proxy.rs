//! A loopback proxy that resets, holds, silences and moves connections.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use binspool_tests::{PASSWORD, Process, Server, USER};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt;

const CHUNK: usize = 128 << 10;
const MAX_RECORDED: usize = 1 << 20;
/// How often a connection looks for changes of the `State`.
const TICK: Duration = Duration::from_millis(50);

pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

/// Bytes are counted from the server to the client. Connections are numbered from 0.
#[derive(Default)]
struct State {
    target_port: u16,
    connections: u64,
    forwarded: u64,
    reset_each_after: Option<u64>,
    hold_at: Option<u64>,
    reset_below: u64,
    silent_below: u64,
    requests: Vec<u8>,
    replies: Vec<u8>,
    flips_next: bool,
    version: Option<&'static str>,
    is_closed: bool,
}

impl Proxy {
    pub fn to(server: &Server) -> Self {
        Self::listen(Ipv4Addr::LOCALHOST.into(), server).unwrap()
    }

    pub fn listen(loopback: IpAddr, server: &Server) -> io::Result<Self> {
        let listener = TcpListener::bind((loopback, 0))?;
        let proxy = Self {
            address: listener.local_addr()?,
            state: Arc::default(),
        };
        proxy.state().target_port = server.port();
        let state = Arc::clone(&proxy.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut now = state.lock().unwrap();
                if now.is_closed {
                    return;
                }
                let (number, port, state) = (now.connections, now.target_port, Arc::clone(&state));
                now.connections += 1;
                thread::spawn(move || relay(client, port, number, &state));
            }
        });
        Ok(proxy)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("mysql://{USER}:{PASSWORD}@{}", self.address)
    }

    pub fn connections(&self) -> u64 {
        self.state().connections
    }

    pub fn forwarded(&self) -> u64 {
        self.state().forwarded
    }

    /// The first MiB that clients sent, and that the server sent, since the last call.
    pub fn take_traffic(&self) -> (Vec<u8>, Vec<u8>) {
        let state = &mut *self.state();
        (
            std::mem::take(&mut state.requests),
            std::mem::take(&mut state.replies),
        )
    }

    pub fn reset_each_after(&self, bytes: Option<u64>) {
        self.state().reset_each_after = bytes;
    }

    /// Resets the connections that are open, and ends a hold.
    pub fn reset(&self) {
        let mut state = self.state();
        state.reset_below = state.connections;
        state.hold_at = None;
    }

    /// Sends new connections elsewhere.
    pub fn move_to(&self, server: &Server) {
        self.state().target_port = server.port();
    }

    /// The open connections stay open, and carry nothing ever again.
    pub fn silence(&self) {
        let mut state = self.state();
        state.silent_below = state.connections;
    }

    /// Lets `bytes` more through while `act` makes the server send, and returns once they have passed.
    pub fn hold_after(&self, bytes: u64, client: &Process, act: impl FnOnce()) {
        let limit = self.forwarded() + bytes;
        self.state().hold_at = Some(limit);
        act();
        client.wait_for("the proxy's hold", || self.forwarded() >= limit);
    }

    /// Lets `bytes` through on the connections that follow a reset.
    pub fn reset_and_hold_after(&self, bytes: u64, client: &Process) {
        let mut state = self.state();
        let limit = state.forwarded + bytes;
        (state.reset_below, state.hold_at) = (state.connections, Some(limit));
        drop(state);
        client.wait_for("the proxy's hold", || self.forwarded() >= limit);
    }

    pub fn hold_at(&self, bytes: u64) {
        self.state().hold_at = Some(bytes);
    }

    /// Greets new connections with this version in place of the server's, as ProxySQL does.
    pub fn greet_as(&self, version: &'static str) {
        self.state().version = Some(version);
    }

    pub fn release(&self) {
        self.state().hold_at = None;
    }

    /// Ends a hold, with one bit of the next byte flipped.
    pub fn corrupt(&self) {
        let mut state = self.state();
        (state.flips_next, state.hold_at) = (true, None);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state().is_closed = true;
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(mut client: TcpStream, port: u16, number: u64, state: &Mutex<State>) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // A reset drops what waits in this buffer, which is counted as sent.
    sockopt::set_socket_send_buffer_size(&client, CHUNK)?;
    let mut buffer = vec![0; CHUNK];
    let mut sent = 0;
    let version = state.lock().unwrap().version;
    if let Some(version) = version {
        let greeting = receive(&mut server, &mut buffer)?;
        let rest = &greeting[5 + greeting[5..].iter().position(|&byte| byte == 0).unwrap()..];
        let head = [(1 + version.len() + rest.len()) as u8, 0, 0, 0, greeting[4]];
        client.write_all(&[&head, version.as_bytes(), rest].concat())?;
    }
    loop {
        let now = state.lock().unwrap();
        let until_reset = now
            .reset_each_after
            .map_or(u64::MAX, |limit| limit.saturating_sub(sent));
        if now.is_closed || number < now.reset_below || until_reset == 0 {
            return Ok(sockopt::set_socket_linger(&client, Some(Duration::ZERO))?);
        }
        let is_silent = number < now.silent_below;
        let is_held = now.until_hold() == 0;
        drop(now);
        if is_silent {
            thread::sleep(TICK);
            continue;
        }

        let mut sockets = [&client, &server].map(|socket| PollFd::new(socket, PollFlags::IN));
        let watched = if is_held { 1 } else { 2 };
        poll(
            &mut sockets[..watched],
            Some(&Timespec::try_from(TICK).unwrap()),
        )?;
        let [has_request, has_reply] = sockets.map(|socket| !socket.revents().is_empty());
        if has_request {
            let request = receive(&mut client, &mut buffer)?;
            record(&mut state.lock().unwrap().requests, request);
            server.write_all(request)?;
        }
        let mut now = state.lock().unwrap();
        // The test may have changed the state during the poll.
        let room = now.until_hold().min(until_reset).min(CHUNK as u64) as usize;
        if has_reply && room > 0 && number >= now.silent_below.max(now.reset_below) {
            let reply = receive(&mut server, &mut buffer[..room])?;
            reply[0] ^= u8::from(std::mem::take(&mut now.flips_next));
            record(&mut now.replies, reply);
            now.forwarded += reply.len() as u64;
            sent += reply.len() as u64;
            drop(now);
            client.write_all(reply)?;
        }
    }
}

impl State {
    fn until_hold(&self) -> u64 {
        self.hold_at
            .map_or(u64::MAX, |limit| limit.saturating_sub(self.forwarded))
    }
}

fn receive<'a>(socket: &mut TcpStream, buffer: &'a mut [u8]) -> io::Result<&'a mut [u8]> {
    match socket.read(buffer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(&mut buffer[..count]),
    }
}

fn record(recorded: &mut Vec<u8>, bytes: &[u8]) {
    if recorded.len() < MAX_RECORDED {
        recorded.extend(bytes);
    }
}
