// SPDX-License-Identifier: GPL-2.0

//! Running the system's own tools.

use std::{env, process::Command};

use anyhow::{ensure, Context, Result};
use serde::de::DeserializeOwned;

/// Its output. The error is what it has complained of.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    // Debian leaves these folders out of a user's path.
    let path = env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into()) + ":/usr/sbin:/sbin";
    let output = Command::new(program)
        .args(arguments)
        .env("PATH", path)
        .env("LC_ALL", "C")
        .output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

pub fn json<T: DeserializeOwned>(program: &str, arguments: &[&str]) -> Result<T> {
    serde_json::from_str(&run(program, arguments)?)
        .with_context(|| format!("cannot understand the output of {program}"))
}
