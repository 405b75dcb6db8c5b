// SPDX-License-Identifier: GPL-2.0

//! Byte streams to the other guests of `--separate`.
//!
//! They pass through the host, so that they work whatever a test does to the guests' network. Each has one piece
//! in flight, so that a stream that nobody reads holds up no other.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::Path,
    sync::{
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc::{self, Sender},
        Mutex, MutexGuard, PoisonError,
    },
    thread,
};

use anyhow::{bail, Result};

use crate::{
    launch::{own_program, PROGRAM},
    nodes,
    plan::Peer,
    port::{self, Port},
    remote,
};

const OPEN: u8 = 0;
const DATA: u8 = 1;
const ACK: u8 = 2;
const CLOSE: u8 = 3;
const PIECE_SIZE: usize = 32 << 10;

static STREAMS: Mutex<BTreeMap<Key, Stream>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Key {
    peer: u8,
    /// It is even in the guest that opened the stream, and the next odd number in the other.
    id: u32,
}

/// Dropping it ends both threads of the stream.
struct Stream {
    pieces: Sender<Vec<u8>>,
    acks: Sender<()>,
}

fn streams() -> MutexGuard<'static, BTreeMap<Key, Stream>> {
    STREAMS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Key {
    fn send(self, port: &Port, operation: u8, bytes: &[u8]) {
        let message = [&[self.peer, operation][..], &self.id.to_be_bytes(), bytes].concat();
        // This fails only once the host has gone.
        let _ = port.send(port::STREAM, &message);
    }
}

/// Creates the sockets by which programs reach the peer.
pub fn listen(peer: &Peer, port: &'static Port) -> Result<()> {
    let index = peer.index;
    accept(&nodes::path_of(&peer.name), index, move |key, socket| {
        join(key, socket, port, move || key.send(port, OPEN, &[]))
    })?;
    if peer.may_be_killed {
        // Such a stream carries nothing, and ends when the peer has gone.
        accept(&nodes::power_of(&peer.name), index, move |key, socket| {
            let kill = move || drop(port.send(port::KILL, &[index]));
            join(key, socket, port, kill)
        })?;
    }
    Ok(())
}

fn accept(
    path: &Path,
    peer: u8,
    take: impl Fn(Key, UnixStream) -> Result<()> + Send + 'static,
) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let id = NEXT_ID.fetch_add(2, Relaxed);
            // After a failure the socket is closed, which its client reports.
            let _ = take(Key { peer, id }, socket);
        }
    });
    Ok(())
}

/// Carries the socket's bytes both ways. `announce` runs before any of them is sent.
fn join(
    key: Key,
    mut reader: UnixStream,
    port: &'static Port,
    announce: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let mut writer = reader.try_clone()?;
    let ((pieces, arrived), (acks, acknowledged)) = (mpsc::channel(), mpsc::channel());
    streams().insert(key, Stream { pieces, acks });
    thread::spawn(move || {
        announce();
        let mut buffer = vec![0; PIECE_SIZE];
        while let Ok(len @ 1..) = reader.read(&mut buffer) {
            key.send(port, DATA, &buffer[..len]);
            if acknowledged.recv().is_err() {
                break;
            }
        }
        key.send(port, CLOSE, &[]);
        streams().remove(&key);
    });
    thread::spawn(move || {
        for piece in arrived {
            // The other thread notices that the socket has been closed.
            let _ = writer.write_all(&piece);
            key.send(port, ACK, &[]);
        }
        writer.shutdown(Shutdown::Both)
    });
    Ok(())
}

fn serve(key: Key, port: &'static Port) -> Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut server = own_program(PROGRAM, remote::NAME)
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    thread::spawn(move || server.wait());
    join(key, ours, port, || ())
}

/// Takes a message that the host has passed on. It never waits for the port, whose reader calls it.
pub fn deliver(message: &[u8], port: &'static Port) -> Result<()> {
    let Some((&[peer, operation, id @ ..], bytes)) = message.split_first_chunk::<6>() else {
        bail!("a message of a stream is too short");
    };
    let id = u32::from_be_bytes(id) ^ 1;
    let key = Key { peer, id };
    match operation {
        OPEN if serve(key, port).is_err() => {
            drop(thread::spawn(move || key.send(port, CLOSE, &[])))
        }
        DATA => drop(streams().get(&key).map(|it| it.pieces.send(bytes.into()))),
        ACK => _ = streams().get(&key).map(|it| it.acks.send(())),
        CLOSE => drop(streams().remove(&key)),
        _ => {}
    }
    Ok(())
}

/// Ends the streams to a guest that has gone.
pub fn forget(peer: u8) {
    streams().retain(|key, _| key.peer != peer);
}
