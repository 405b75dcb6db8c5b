// SPDX-License-Identifier: GPL-2.0

//! What `softibctl` does without a kernel: reading, checking, generating and drawing files.

mod config;
mod files;
mod shapes;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

/// Its output, or else its complaint.
fn run(arguments: &str, input: &str) -> Result<String, String> {
    let mut child = Command::new(env!("CARGO_BIN_EXE_softibctl"))
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn nodes(file: &str, hcas: usize) -> Vec<Value> {
    let json = run(&format!("fabric show - --json --hcas {hcas}"), file).unwrap();
    serde_json::from_str::<Value>(&json).unwrap()["nodes"]
        .as_array()
        .unwrap()
        .clone()
}
