// SPDX-License-Identifier: GPL-2.0

//! Carrying out the host's plan, and reporting how it went.

use std::{
    fs::{self, File},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{chown, symlink, PermissionsExt},
        },
    },
    path::Path,
    process::{ExitCode, Stdio},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{ensure, Context, Result};
use nix::{
    time::{clock_settime, ClockId},
    unistd::{pause, syncfs},
};
use serde::Serialize;

use crate::{
    configfs,
    kernel_log::KernelLog,
    launch::Launch,
    mounts, nodes,
    plan::{Plan, Step},
    port::{self, Message, Port},
    service::Service,
    session::{self, Session},
    streams,
};

pub const NAME: &str = "softib-agent";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// It only tells a port that will never come up from a slow guest.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, Serialize)]
struct Outcome {
    /// The command's status, or minus the number of its fatal signal. A guest that is only a peer
    /// gets no command, and is told to stop instead.
    status: Option<i32>,
    /// A check has a finding, or a fault rule has never fired.
    has_failed_service: bool,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    outcome: Outcome,
    /// Why the guest could not be set up.
    failure: Option<String>,
    tainted: u64,
    boot_log: Vec<String>,
    log: Vec<String>,
}

pub fn run() -> Result<ExitCode> {
    let port = Port::open()?;
    let mut kernel_log = KernelLog::open()?;
    let boot_log = kernel_log.take()?;
    port.send(port::READY, &[])?;
    let plan: Plan = serde_json::from_slice(&port.receive()?.1)?;
    if plan.has_heartbeat {
        thread::spawn(|| {
            while port.send(port::ALIVE, &[]).is_ok() {
                thread::sleep(HEARTBEAT);
            }
        });
    }
    let (orders, waiting) = mpsc::channel();
    thread::spawn(move || sort_messages(port, &orders));

    let outcome = follow(&plan, port, waiting);
    let report = Report {
        outcome: outcome.as_ref().copied().unwrap_or_default(),
        failure: outcome.err().map(|error| format!("{error:#}")),
        tainted: fs::read_to_string("/proc/sys/kernel/tainted")?
            .trim()
            .parse()?,
        boot_log,
        log: kernel_log.take()?,
    };
    port.send(port::ENDED, &serde_json::to_vec(&report)?)?;
    loop {
        pause();
    }
}

fn sort_messages(port: &'static Port, orders: &Sender<Message>) -> Result<()> {
    for (kind, bytes) in port.messages() {
        match (kind, &bytes[..]) {
            (port::STREAM, message) => streams::deliver(message, port)?,
            (port::GONE, &[peer]) => streams::forget(peer),
            _ => drop(orders.send((kind, bytes))),
        }
    }
    Ok(())
}

fn follow(plan: &Plan, port: &'static Port, orders: Receiver<Message>) -> Result<Outcome> {
    clock_settime(
        ClockId::CLOCK_REALTIME,
        Duration::from_nanos(plan.time).into(),
    )?;
    // Before the present folder is mounted, so that none of this reaches the host.
    furnish(plan)?;
    let shares = plan.shares.iter().map(|(tag, path)| {
        mounts::share(tag, path.path())?;
        Ok(File::open(path.path())?)
    });
    let shares: Vec<_> = shares.collect::<Result<_>>()?;
    nodes::create(&plan.nodes)?;
    for peer in &plan.peers {
        streams::listen(peer, port)?;
    }
    for step in &plan.steps {
        match step {
            Step::Run { command, input } => run_step(command, input)?,
            Step::Await { node, file, text } => wait_for(node, file, text)?,
            Step::Write { attribute, text } => configfs::write(attribute, text)?,
            Step::Remove { item } => configfs::remove(item)?,
        }
    }
    let services = plan
        .services
        .iter()
        .map(|service| Service::start(service, port));
    let services: Vec<_> = services.collect::<Result<_>>()?;
    port.send(port::PREPARED, &[])?;

    let mut session = match orders.recv()? {
        (port::RUN, job) => Some(Session::start(
            serde_json::from_slice(&job)?,
            port,
            orders.into_iter(),
        )?),
        _ => None,
    };
    let status = session.as_mut().map(Session::wait).transpose()?;
    let mut has_failed_service = false;
    for service in services {
        has_failed_service |= !service.stop()?;
    }
    if let Some(session) = session {
        session.end();
    }
    // Only these are synced, since a file system of the test's own may have lost its server.
    for share in shares {
        syncfs(share.as_raw_fd()).context("cannot write the guest's files to the host")?;
    }
    Ok(Outcome {
        status: status.map(session::status_of),
        has_failed_service,
    })
}

fn furnish(plan: &Plan) -> Result<()> {
    for (path, text) in &plan.files {
        replace(path.path(), |path| fs::write(path, text.0.as_bytes()))?;
    }
    for (path, target) in &plan.links {
        replace(path.path(), |path| symlink(target.path(), path))?;
    }
    for (path, owner) in &plan.folders {
        fs::create_dir_all(path.path())?;
        fs::set_permissions(path.path(), PermissionsExt::from_mode(0o700))?;
        chown(path.path(), Some(*owner), None)?;
    }
    Ok(())
}

/// What is there may be a link into the host's `/run`, which the guest does not have.
fn replace(path: &Path, create: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<()> {
    let attempt = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match path.symlink_metadata() {
            // Emptying it would take a while.
            Ok(found) if found.is_dir() => fs::rename(path, path.with_extension("host"))?,
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        create(path)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

fn run_step(command: &Launch, input: &str) -> Result<()> {
    let mut process = command.spawn([Stdio::piped(), Stdio::null(), Stdio::piped()])?;
    // If it ends before it has read this, its own message says why.
    let _ = process
        .stdin
        .take()
        .context("no pipe")?
        .write_all(input.as_bytes());
    let output = process.wait_with_output()?;
    let words: Vec<_> = command
        .argv
        .iter()
        .map(|word| word.0.to_string_lossy())
        .collect();
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{} has failed: {}",
        words.join(" "),
        said.trim()
    );
    Ok(())
}

fn wait_for(node: &str, file: &str, text: &str) -> Result<()> {
    let path = nodes::path_of(node).join(format!("root{file}"));
    let start = Instant::now();
    while !fs::read_to_string(&path).is_ok_and(|found| found.starts_with(text)) {
        ensure!(
            start.elapsed() < PATIENCE,
            "{file} of {node} has not become {text:?}"
        );
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
