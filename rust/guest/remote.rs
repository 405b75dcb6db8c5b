// SPDX-License-Identifier: GPL-2.0

//! Running a command in another guest. The client speaks to its server as the host speaks to the agent.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
    sync::mpsc::{self, Receiver},
    thread,
};

use anyhow::{bail, Context, Result};
use nix::{
    sys::signal::{SigSet, Signal},
    unistd::{getpgrp, tcgetpgrp},
};

use crate::{
    launch::Launch,
    nodes,
    plan::Job,
    port::{self, Port},
    session::{self, Session},
    terminal::{Raw, Size},
};

pub const NAME: &str = "softib-serve";
const INPUT_SIZE: usize = 32 << 10;
const FORWARDED: [Signal; 7] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
];

/// Runs the job that arrives on the standard input, which is a socket.
pub fn serve() -> Result<ExitCode> {
    let port = Port::over(io::stdin().as_fd().try_clone_to_owned()?)?;
    let job = serde_json::from_slice(&port.receive()?.1)?;
    let mut session = Session::start(job, port, port.messages())?;
    let status = session::status_of(session.wait()?);
    session.drain();
    port.send(port::ENDED, &serde_json::to_vec(&status)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Runs the command on `node` with this process's streams and signals, and gives its status as a shell would.
pub fn run(node: &str, command: Launch) -> Result<ExitCode> {
    let port = Port::over(UnixStream::connect(nodes::path_of(node))?.into())?;
    let is_interactive = io::stdout().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp());
    let job = Job {
        command,
        terminals: [
            is_interactive,
            io::stdout().is_terminal(),
            io::stderr().is_terminal(),
        ],
        size: Size::own(),
    };
    let signals = SigSet::from_iter(FORWARDED);
    // A job in the background then finds its terminal's input at an end, and is not stopped.
    (signals | Signal::SIGTTIN).thread_block()?;
    let _raw = is_interactive.then(Raw::enter).transpose()?;
    let is_gone = || format!("{node} is gone");
    port.send(port::RUN, &serde_json::to_vec(&job)?)
        .with_context(is_gone)?;

    let (wants_input, requests) = mpsc::channel();
    thread::spawn(move || send_input(port, &requests));
    thread::spawn(move || send_signals(port, signals));
    for (kind, bytes) in port.messages() {
        let written = match kind {
            port::OUTPUT => write(io::stdout(), &bytes),
            port::ERRORS => write(io::stderr(), &bytes),
            port::WANTS_INPUT => {
                let _ = wants_input.send(());
                continue;
            }
            port::ENDED => {
                let status: i32 = serde_json::from_slice(&bytes)?;
                let status = if status < 0 { 128 - status } else { status };
                return Ok(u8::try_from(status)?.into());
            }
            _ => continue,
        };
        if written.is_err() {
            let _ = port.send(port::CLOSED, &[kind]);
        }
    }
    bail!(is_gone())
}

/// Cuts the node's power, and returns once it has gone.
pub fn kill(node: &str) -> Result<ExitCode> {
    let mut socket = UnixStream::connect(nodes::power_of(node)).map_err(|_| {
        anyhow::anyhow!(
            "--kill needs softib-run --separate, and a node other than node0 and this one"
        )
    })?;
    io::copy(&mut socket, &mut io::sink())?;
    Ok(ExitCode::SUCCESS)
}

fn write(stream: impl AsFd, bytes: &[u8]) -> io::Result<()> {
    File::from(stream.as_fd().try_clone_to_owned()?).write_all(bytes)
}

fn send_input(port: &Port, requests: &Receiver<()>) -> io::Result<()> {
    let mut buffer = vec![0; INPUT_SIZE];
    requests.iter().try_for_each(|()| {
        let len = io::stdin().read(&mut buffer).unwrap_or(0);
        port.send(port::INPUT, &buffer[..len])
    })
}

fn send_signals(port: &Port, signals: SigSet) -> Result<()> {
    loop {
        match signals.wait()? {
            Signal::SIGWINCH => port.send(port::RESIZE, &serde_json::to_vec(&Size::own())?)?,
            signal => port.send(port::SIGNAL, &[signal as u8])?,
        }
    }
}
