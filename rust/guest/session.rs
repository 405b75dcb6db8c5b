// SPDX-License-Identifier: GPL-2.0

//! The user's command, with its streams and signals joined to the host's.

use std::{
    fs::File,
    io::Write,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::fchown,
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
    fcntl::{fcntl, FcntlArg, FdFlag, OFlag},
    libc,
    pty::{openpty, Winsize},
    sys::{
        signal::{kill, killpg, Signal},
        termios::{tcgetattr, tcsetattr, OutputFlags, SetArg},
    },
    unistd::{pipe2, ttyname, Pid},
};

use crate::{
    launch::Launch,
    plan::{Bytes, Size},
    port::{self, Port},
};

/// How long the processes that outlive the command may take to finish its output, as `tee` would.
const GRACE: Duration = Duration::from_secs(1);

/// Whether nobody reads the host's standard output, and its standard error.
static CLOSED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

nix::ioctl_write_ptr_bad!(set_window_size, libc::TIOCSWINSZ, Winsize);

pub struct Session {
    process: Child,
    /// It has no senders left once all output has been passed on.
    relays: Receiver<()>,
}

struct Terminal {
    master: File,
    slave: OwnedFd,
}

impl From<Size> for Winsize {
    fn from(size: Size) -> Self {
        Self {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        }
    }
}

impl Terminal {
    /// Unless the host's terminal `is_raw`, that one turns line feeds into new lines itself.
    fn open(size: Size, owner: u32, is_raw: bool) -> Result<Self> {
        let pty = openpty(&Winsize::from(size), None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end.as_raw_fd(), FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        fchown(&pty.slave, Some(owner), None)?;
        let mut modes = tcgetattr(&pty.slave)?;
        modes.output_flags.set(OutputFlags::OPOST, is_raw);
        tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
        Ok(Self {
            master: pty.master.into(),
            slave: pty.slave,
        })
    }
}

impl Session {
    pub fn start(
        mut command: Launch,
        terminals: [bool; 3],
        size: Size,
        port: &'static Port,
    ) -> Result<Self> {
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
        thread::spawn(move || obey(port, leader, &terminal.master, &inputs));
        Ok(Self { process, relays })
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.process.wait()?)
    }

    /// Kills all other processes, and returns once the host has their output.
    pub fn end(self) {
        let _ = self.relays.recv_timeout(GRACE);
        // This fails if there are none.
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        let _ = self.relays.recv();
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

fn obey(port: &Port, leader: Pid, terminal: &File, inputs: &Sender<Vec<u8>>) -> Result<()> {
    loop {
        let (kind, bytes) = port.receive()?;
        match (kind, &bytes[..]) {
            // It fails only when the command takes no more.
            (port::INPUT, _) => drop(inputs.send(bytes)),
            (port::SIGNAL, &[number]) => {
                let signal = Signal::try_from(i32::from(number))?;
                // A command that is only starting has no group yet, and one that has ended needs no signal.
                let _ = killpg(leader, signal).or_else(|_| kill(leader, signal));
            }
            (port::CLOSED, &[stream]) => {
                CLOSED[usize::from(stream == port::ERRORS)].store(true, Relaxed)
            }
            (port::RESIZE, _) => {
                let size: Size = serde_json::from_slice(&bytes)?;
                // SAFETY: The descriptor is open, and the request reads just one `winsize`.
                unsafe { set_window_size(terminal.as_raw_fd(), &size.into()) }?;
            }
            _ => {}
        }
    }
}
