// SPDX-License-Identifier: GPL-2.0

//! The virtio port to the host. Each message is a letter for its kind, a length of 32 bits, and that many bytes.
//!
//! `softib_run/channel.py` is the other end, and says what each kind means.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use anyhow::Result;

pub const READY: u8 = b'R';
pub const ALIVE: u8 = b'A';
pub const STARTED: u8 = b'S';
pub const OUTPUT: u8 = b'1';
pub const ERRORS: u8 = b'2';
pub const CAPTURE: u8 = b'C';
pub const WANTS_INPUT: u8 = b'W';
pub const ENDED: u8 = b'E';

pub const INPUT: u8 = b'0';
pub const SIGNAL: u8 = b'K';
pub const RESIZE: u8 = b'Z';
pub const CLOSED: u8 = b'X';

pub struct Port {
    reader: File,
    writer: Mutex<File>,
}

impl Port {
    /// Waits for the port, which its driver adds some time after the device.
    pub fn open() -> Result<Self> {
        loop {
            for entry in fs::read_dir("/dev")? {
                let path = entry?.path();
                if path.to_string_lossy().starts_with("/dev/vport") {
                    let reader = File::options().read(true).write(true).open(path)?;
                    let writer = Mutex::new(reader.try_clone()?);
                    return Ok(Self { reader, writer });
                }
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn send(&self, kind: u8, bytes: &[u8]) -> io::Result<()> {
        let message = [&[kind][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        writer.write_all(&message)
    }

    pub fn receive(&self) -> io::Result<(u8, Vec<u8>)> {
        let mut header = [0; 5];
        (&self.reader).read_exact(&mut header)?;
        let [kind, len @ ..] = header;
        let mut bytes = vec![0; u32::from_be_bytes(len) as usize];
        (&self.reader).read_exact(&mut bytes)?;
        Ok((kind, bytes))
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
