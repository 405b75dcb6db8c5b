// SPDX-License-Identifier: GPL-2.0

//! `softibctl`: softib's control tool.

mod capture;
mod cdi;
mod check;
mod cli;
mod control;
mod doctor;
mod fabric;
mod failures;
mod hcas;
mod hold;
mod inject;
mod links;
mod manager;
mod manual;
mod new_link;
mod opcodes;
mod profiles;
mod restore;
mod tool;
mod top;
mod topologies;
mod tunnel;
mod why;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;

use crate::cli::{Cli, Command, SmCommand};

/// Writes `value` as one line.
fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string(value)?)?)
}

fn run(Cli { command, json }: Cli) -> Result<ExitCode> {
    let out = &mut BufWriter::new(io::stdout());
    let mut status = ExitCode::SUCCESS;
    match command {
        Command::List => hcas::list(json, out)?,
        Command::Watch => hcas::watch(json, out)?,
        Command::Link(command) => new_link::run(&command)?,
        Command::Profile(command) => profiles::run(&command, json, out)?,
        Command::Sm(SmCommand::Status) => manager::status(json, out)?,
        Command::Sm(SmCommand::Sweep) => manager::sweep()?,
        Command::Fabric(command) => topologies::run(command, json, out)?,
        Command::Why(args) => why::run(&args, json, out)?,
        Command::Check(args) => status = check::run(&args, json)?,
        Command::Reasons(args) => why::list_reasons(args.reason, json, out)?,
        Command::Capture(args) => status = capture::run(&args, json)?,
        Command::Inject(args) => status = inject::run(&args, json, out)?,
        Command::Top(args) => top::run(&args, json, out)?,
        Command::Restore(args) => status = restore::run(&args, json, out)?,
        Command::Cdi { output } => cdi::run(output.as_deref(), out)?,
        Command::Doctor => status = doctor::run(json, out)?,
        Command::WriteManual { folder } => manual::write(&folder)?,
    }
    out.flush()?;
    Ok(status)
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(status) => status,
        Err(error) => {
            // A reader such as `head` has seen enough.
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
                return ExitCode::SUCCESS;
            }
            eprintln!("softibctl: {error:#}");
            ExitCode::FAILURE
        }
    }
}
