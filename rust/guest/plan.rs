// SPDX-License-Identifier: GPL-2.0

//! What the host wants of the guest. `softib_run/plan.py` writes it.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{launch::Launch, terminal::Size};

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
    /// Each is the tag of a share, and where it goes once all of the above is in place.
    pub shares: Vec<(String, Bytes)>,
    /// Those of this guest. The first has the initial namespaces.
    pub nodes: Vec<String>,
    pub peers: Vec<Peer>,
    pub steps: Vec<Step>,
    pub services: Vec<ServicePlan>,
    pub has_heartbeat: bool,
}

/// A node that is another guest.
#[derive(Deserialize)]
pub struct Peer {
    pub name: String,
    /// The number by which the host knows that guest.
    pub index: u8,
    pub may_be_killed: bool,
}

/// A command whose caller is outside the guest.
#[derive(Deserialize, Serialize)]
pub struct Job {
    pub command: Launch,
    /// Which of its three standard streams are a terminal.
    pub terminals: [bool; 3],
    pub size: Size,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Step {
    /// Runs a command to its end.
    Run { command: Launch, input: String },
    /// Waits on the node until the file starts with the text.
    Await {
        node: String,
        file: String,
        text: String,
    },
    /// Writes a file of configfs, and first makes its folder if need be.
    Write { attribute: PathBuf, text: String },
    /// Removes a folder of configfs, with the folders in it.
    Remove { item: PathBuf },
}

/// A `softibctl` that holds a capture or a rule while the command runs.
#[derive(Deserialize)]
pub struct ServicePlan {
    pub command: Launch,
    /// What its first message starts with, once all is set.
    pub banner: String,
    pub is_capture: bool,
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
