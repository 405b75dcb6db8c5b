// SPDX-License-Identifier: GPL-2.0

//! What the host wants of the guest. `softib_run/plan.py` writes it.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::launch::Launch;

/// A path or an argument, which need not be UTF-8. In JSON each byte is one character.
#[derive(Clone, Deserialize, Serialize)]
#[serde(from = "String", into = "String")]
pub struct Bytes(pub OsString);

#[derive(Deserialize)]
pub struct Plan {
    /// Nanoseconds since the epoch.
    pub time: u64,
    /// Each replaces what the host has at its path.
    pub files: Vec<(Bytes, Bytes)>,
    /// The same, for symbolic links.
    pub links: Vec<(Bytes, Bytes)>,
    /// Each with the user who owns it.
    pub folders: Vec<(Bytes, u32)>,
    /// The first has the initial namespaces.
    pub nodes: Vec<String>,
    pub steps: Vec<Step>,
    pub services: Vec<ServicePlan>,
    pub command: Launch,
    /// Which of the command's three standard streams are a terminal.
    pub terminals: [bool; 3],
    pub size: Size,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Runs a command to its end, with this input.
    Run(Launch, String),
    /// Waits on this node until the file starts with the text.
    Await(String, String, String),
}

/// A `softibctl` that holds a capture or a rule while the command runs.
#[derive(Deserialize)]
pub struct ServicePlan {
    pub command: Launch,
    /// What its first message starts with, once all is set.
    pub banner: String,
    pub is_capture: bool,
}

/// Of a terminal.
#[derive(Clone, Copy, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        Self(OsString::from_vec(
            text.chars().map(|it| it as u8).collect(),
        ))
    }
}

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        bytes.0.as_bytes().iter().copied().map(char::from).collect()
    }
}

impl AsRef<OsStr> for Bytes {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl Bytes {
    pub fn path(&self) -> &Path {
        Path::new(&self.0)
    }
}
