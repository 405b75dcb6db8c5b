// SPDX-License-Identifier: GPL-2.0

//! Carrying out the host's plan, and reporting how it went.

use std::{
    fs,
    io::Write,
    os::unix::{
        ffi::OsStrExt,
        fs::{chown, symlink, PermissionsExt},
        process::ExitStatusExt,
    },
    path::Path,
    process::{ExitCode, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{ensure, Context, Result};
use nix::{
    time::{clock_settime, ClockId},
    unistd::{pause, sync},
};
use serde::Serialize;

use crate::{
    kernel_log::KernelLog,
    launch::Launch,
    mounts, nodes,
    plan::{Plan, Step},
    port::{self, Port},
    service::Service,
    session::Session,
};

pub const NAME: &str = "softib-agent";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// It only tells a port that will never come up from a slow guest.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize)]
struct Report {
    /// The command's status, or minus the number of its fatal signal.
    status: Option<i32>,
    /// Why the guest could not be set up.
    failure: Option<String>,
    tainted: u64,
    boot_log: Vec<String>,
    log: Vec<String>,
}

pub fn run() -> Result<ExitCode> {
    let port: &Port = Box::leak(Box::new(Port::open()?));
    let mut kernel_log = KernelLog::open()?;
    let boot_log = kernel_log.take()?;
    port.send(port::READY, &[])?;
    let plan = serde_json::from_slice(&port.receive()?.1)?;
    thread::spawn(|| {
        while port.send(port::ALIVE, &[]).is_ok() {
            thread::sleep(HEARTBEAT);
        }
    });

    let outcome = follow(plan, port);
    sync();
    let report = Report {
        status: outcome
            .as_ref()
            .ok()
            .and_then(|it| it.code().or(it.signal().map(|it| -it))),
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

fn follow(plan: Plan, port: &'static Port) -> Result<ExitStatus> {
    clock_settime(
        ClockId::CLOCK_REALTIME,
        Duration::from_nanos(plan.time).into(),
    )?;
    // Before the present folder is mounted, so that none of this reaches the host.
    furnish(&plan)?;
    mounts::share(mounts::WORK, plan.command.folder.path())?;
    nodes::create(&plan.nodes)?;
    for step in &plan.steps {
        match step {
            Step::Run(command, input) => run_step(command, input)?,
            Step::Await(node, file, text) => wait_for(node, file, text)?,
        }
    }

    let services = plan
        .services
        .iter()
        .map(|service| Service::start(service, port));
    let services: Vec<_> = services.collect::<Result<_>>()?;
    let mut session = Session::start(plan.command, plan.terminals, plan.size, port)?;
    let status = session.wait()?;
    services.into_iter().try_for_each(Service::stop)?;
    session.end();
    Ok(status)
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
    let path = nodes::process_of(node).join(format!("root{file}"));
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
