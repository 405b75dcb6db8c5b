// SPDX-License-Identifier: GPL-2.0

//! The virtio port to the host, or a socket to another guest. Each message is a letter for its kind, a length of 32 bits, and that many bytes.
//!
//! `softib_run/channel.py` is the host's end, and says what each kind means.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    iter,
    os::fd::OwnedFd,
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use anyhow::Result;

pub const READY: u8 = b'R';
pub const ALIVE: u8 = b'A';
pub const PREPARED: u8 = b'D';
pub const STARTED: u8 = b'S';
pub const OUTPUT: u8 = b'1';
pub const ERRORS: u8 = b'2';
pub const CAPTURE: u8 = b'C';
pub const WANTS_INPUT: u8 = b'W';
pub const KILL: u8 = b'O';
pub const ENDED: u8 = b'E';

pub const RUN: u8 = b'J';
pub const GONE: u8 = b'G';
pub const INPUT: u8 = b'0';
pub const SIGNAL: u8 = b'K';
pub const RESIZE: u8 = b'Z';
pub const CLOSED: u8 = b'X';

pub const STREAM: u8 = b'T';

pub type Message = (u8, Vec<u8>);

pub struct Port {
    reader: File,
    writer: Mutex<File>,
}

impl Port {
    /// Waits for the port, which its driver adds some time after the device.
    pub fn open() -> Result<&'static Self> {
        loop {
            for entry in fs::read_dir("/dev")? {
                let path = entry?.path();
                let name = path.to_string_lossy();
                if name.starts_with("/dev/vport") && name.ends_with("p1") {
                    return Self::over(File::options().read(true).write(true).open(path)?.into());
                }
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// A port lasts as long as its process, whose threads share it.
    pub fn over(descriptor: OwnedFd) -> Result<&'static Self> {
        let reader = File::from(descriptor);
        let writer = Mutex::new(reader.try_clone()?);
        Ok(Box::leak(Box::new(Self { reader, writer })))
    }

    pub fn send(&self, kind: u8, bytes: &[u8]) -> io::Result<()> {
        let message = [&[kind][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        writer.write_all(&message)
    }

    pub fn receive(&self) -> io::Result<Message> {
        let mut header = [0; 5];
        (&self.reader).read_exact(&mut header)?;
        let [kind, len @ ..] = header;
        let mut bytes = vec![0; u32::from_be_bytes(len) as usize];
        (&self.reader).read_exact(&mut bytes)?;
        Ok((kind, bytes))
    }

    /// What arrives, until the other end has gone.
    pub fn messages(&self) -> impl Iterator<Item = Message> + '_ {
        iter::from_fn(|| self.receive().ok())
    }

    /// Passes on all that `source` has, for as long as `is_wanted` says. Reading a terminal ends with an error.
    pub fn relay(&self, mut source: impl Read, kind: u8, is_wanted: impl Fn() -> bool) {
        let mut buffer = vec![0; 32 << 10];
        while let Ok(len @ 1..) = source.read(&mut buffer) {
            if !is_wanted() || self.send(kind, &buffer[..len]).is_err() {
                break;
            }
        }
    }
}
