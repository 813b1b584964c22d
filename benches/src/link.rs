//! A link with a long round trip, as a proxy on loopback.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

pub const ROUND_TRIP: Duration = Duration::from_millis(20);
/// What a connection may have unacknowledged. It is Linux's default limit on a send buffer.
const WINDOW: usize = 4 << 20;
const READ_SIZE: usize = 256 << 10;

/// Returns the port that leads to `port` over such a link, for as long as this process lives.
pub fn delayed(port: u16) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let near = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            forward(client.try_clone().unwrap(), server.try_clone().unwrap());
            forward(server, client);
        }
    });
    near
}

fn forward(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (send, on_the_way) = mpsc::sync_channel::<(Instant, Vec<u8>)>(4096);
    let (free, freed) = mpsc::channel();
    thread::spawn(move || {
        let (mut buffer, mut sizes, mut unacknowledged) = (vec![0; READ_SIZE], VecDeque::new(), 0);
        while let Ok(size @ 1..) = from.read(&mut buffer) {
            if send
                .send((Instant::now(), buffer[..size].to_vec()))
                .is_err()
            {
                break;
            }
            sizes.push_back(size);
            unacknowledged += size;
            while unacknowledged >= WINDOW
                && let Ok(arrived_at) = freed.recv()
            {
                wait_one_way(arrived_at);
                unacknowledged -= sizes.pop_front().unwrap();
            }
        }
    });
    thread::spawn(move || {
        for (sent_at, bytes) in on_the_way {
            wait_one_way(sent_at);
            if to.write_all(&bytes).is_err() {
                break;
            }
            let _ = free.send(Instant::now());
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

fn wait_one_way(since: Instant) {
    thread::sleep((ROUND_TRIP / 2).saturating_sub(since.elapsed()));
}
