// SPDX-License-Identifier: GPL-2.0

//! A user's command, with its streams and signals joined to those of its caller, who is outside this guest.

use std::{
    fs::File,
    io::Write,
    os::{
        fd::OwnedFd,
        unix::{fs::fchown, process::ExitStatusExt},
    },
    process::{Child, ExitStatus},
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use nix::{
    fcntl::OFlag,
    sys::signal::{kill, killpg, Signal},
    unistd::{pipe2, ttyname, Pid},
};

use crate::{
    plan::{Bytes, Job},
    port::{self, Message, Port},
    terminal::{Size, Terminal},
};

/// How long the processes that outlive the command may take to finish its output, as `tee` would.
const GRACE: Duration = Duration::from_secs(1);

/// Whether nobody reads the caller's standard output, and its standard error.
static CLOSED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Whether the command has ended. A process has only one session.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

pub struct Session {
    process: Child,
    /// It has no senders left once all output has been passed on.
    relays: Receiver<()>,
}

/// The exit status, or minus the number of the fatal signal.
pub fn status_of(status: ExitStatus) -> i32 {
    status.code().unwrap_or(-status.signal().unwrap_or(0))
}

impl Session {
    /// The command's output goes to `port`, and its input and signals come from `orders`.
    pub fn start(
        job: Job,
        port: &'static Port,
        orders: impl Iterator<Item = Message> + Send + 'static,
    ) -> Result<Self> {
        let Job {
            mut command,
            terminals,
            size,
        } = job;
        let terminal = Terminal::open(size, command.user.uid, terminals[0])?;
        // The command's end of a stream, and ours.
        let stream = |number: usize| -> Result<(OwnedFd, File)> {
            if terminals[number] {
                return Ok((terminal.slave.try_clone()?, terminal.master.try_clone()?));
            }
            let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
            // Or the command could not open /dev/stdout.
            fchown(&reader, Some(command.user.uid), None)?;
            Ok(if number == 0 {
                (reader, writer.into())
            } else {
                (writer, reader.into())
            })
        };
        let [(stdin, input), (stdout, output), (stderr, errors)] =
            [stream(0)?, stream(1)?, stream(2)?];
        command.leads_session = true;
        if terminals.contains(&true) {
            command.terminal = Some(Bytes(ttyname(&terminal.slave)?.into()));
        }
        let process = command.spawn([stdin.into(), stdout.into(), stderr.into()])?;
        port.send(port::STARTED, &[])?;

        let (unfinished, relays) = mpsc::channel();
        let outputs = [(output, port::OUTPUT), (errors, port::ERRORS)];
        // A terminal is read only once.
        let count = if terminals[1] && terminals[2] { 1 } else { 2 };
        for ((source, kind), is_closed) in outputs.into_iter().zip(&CLOSED).take(count) {
            let unfinished: Sender<()> = unfinished.clone();
            thread::spawn(move || {
                port.relay(source, kind, || !is_closed.load(Relaxed));
                drop(unfinished);
            });
        }
        let (inputs, waiting) = mpsc::channel();
        let leader = Pid::from_raw(process.id().try_into()?);
        thread::spawn(move || feed(input, &waiting, port));
        thread::spawn(move || obey(orders, leader, &terminal.master, &inputs));
        Ok(Self { process, relays })
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        let status = self.process.wait()?;
        HAS_ENDED.store(true, Relaxed);
        Ok(status)
    }

    /// Returns once every process has closed the command's outputs, and all has been passed on.
    pub fn drain(self) {
        let _ = self.relays.recv();
    }

    /// Kills all other processes, and returns once the host has their output.
    pub fn end(self) {
        let _ = self.relays.recv_timeout(GRACE);
        // This fails if there are none.
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        self.drain();
    }
}

/// Asks for one piece at a time, so that a command which does not read holds up no signal.
fn feed(mut input: File, waiting: &Receiver<Vec<u8>>, port: &Port) -> Result<()> {
    loop {
        port.send(port::WANTS_INPUT, &[])?;
        match &waiting.recv()?[..] {
            [] => return Ok(()),
            bytes => input.write_all(bytes)?,
        }
    }
}

fn obey(
    orders: impl Iterator<Item = Message>,
    leader: Pid,
    terminal: &File,
    inputs: &Sender<Vec<u8>>,
) -> Result<()> {
    // A command that is only starting has no group yet, and one that has ended needs no signal.
    let signal = |signal| _ = killpg(leader, signal).or_else(|_| kill(leader, signal));
    for (kind, bytes) in orders {
        match (kind, &bytes[..]) {
            // It fails only when the command takes no more.
            (port::INPUT, _) => drop(inputs.send(bytes)),
            (port::SIGNAL, &[number]) => signal(Signal::try_from(i32::from(number))?),
            (port::CLOSED, &[stream]) => {
                CLOSED[usize::from(stream == port::ERRORS)].store(true, Relaxed)
            }
            (port::RESIZE, _) => serde_json::from_slice::<Size>(&bytes)?.apply(terminal)?,
            _ => {}
        }
    }
    // The caller has gone.
    if !HAS_ENDED.load(Relaxed) {
        signal(Signal::SIGHUP);
    }
    Ok(())
}
