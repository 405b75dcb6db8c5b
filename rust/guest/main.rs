// SPDX-License-Identifier: GPL-2.0

//! What runs inside a guest of `softib-run`: its init, and the commands `softib-on`, `ssh` and `sudo`.
//!
//! They are one static program, so that they need nothing of the host's files. Its name picks one.

mod agent;
mod boot;
mod commands;
mod configfs;
mod kernel_log;
mod launch;
mod mounts;
mod nodes;
mod plan;
mod port;
mod remote;
mod service;
mod session;
mod streams;
mod terminal;

use std::{env, ffi::OsString, path::Path, process::ExitCode};

/// As for `env` and `timeout`: the fault is not the command's.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    let mut arguments = env::args_os();
    let program = arguments.next().unwrap_or_default();
    let name = Path::new(&program).file_name().unwrap_or_default();
    let (name, arguments) = (
        name.to_string_lossy(),
        Vec::<OsString>::from_iter(arguments),
    );
    let outcome = match &*name {
        "init" => boot::run(),
        agent::NAME => agent::run(),
        launch::NAME => launch::run(&arguments),
        nodes::NAME => nodes::hold(&arguments),
        remote::NAME => remote::serve(),
        "softib-on" => commands::on(&arguments),
        "ssh" => commands::ssh(&arguments),
        "sudo" => commands::sudo(&arguments),
        _ => Err(anyhow::anyhow!("this runs only in a guest of softib-run")),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        ExitCode::from(OWN_FAILURE)
    })
}
