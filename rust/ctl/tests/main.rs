// SPDX-License-Identifier: GPL-2.0

//! What `softibctl` does without a kernel: reading, checking, generating and drawing files.

mod config;
mod files;
mod hosts;
mod ibsim;
mod profiles;
mod shapes;
mod timed;
mod tunnels;

use std::{
    io::{ErrorKind, Write},
    process::{Command, Output, Stdio},
};

use serde_json::Value;

fn execute(arguments: &str, input: &str) -> Output {
    let mut child = Command::new(env!("CARGO_BIN_EXE_softibctl"))
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that refuses its arguments may end before it has read anything.
    if let Err(error) = child.stdin.take().unwrap().write_all(input.as_bytes()) {
        assert_eq!(error.kind(), ErrorKind::BrokenPipe);
    }
    child.wait_with_output().unwrap()
}

/// What it says on standard error when it succeeds.
fn warnings(arguments: &str, input: &str) -> String {
    let output = execute(arguments, input);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said
}

/// Its output, or else its complaint.
fn run(arguments: &str, input: &str) -> Result<String, String> {
    let output = execute(arguments, input);
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn nodes(file: &str, hcas: usize) -> Vec<Value> {
    nodes_with(file, &format!(" --hcas {hcas}"))
}

fn nodes_with(file: &str, options: &str) -> Vec<Value> {
    let json = run(&format!("fabric show - --json{options}"), file).unwrap();
    serde_json::from_str::<Value>(&json).unwrap()["nodes"]
        .as_array()
        .unwrap()
        .clone()
}
