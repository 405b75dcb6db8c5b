// SPDX-License-Identifier: GPL-2.0

//! The guest's file systems.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use nix::mount::{self, MsFlags};

/// The tags of the host's root and of its present folder.
pub const ROOT: &str = "root";
const WORK: &str = "work";

/// Makes the mount point if it is missing.
fn mount_from(source: &str, at: &Path, kind: &str, options: &str) -> Result<()> {
    fs::create_dir_all(at)?;
    mount::mount(
        Some(source),
        at,
        Some(kind),
        MsFlags::empty(),
        Some(options),
    )
    .with_context(|| format!("cannot mount {kind} at {}", at.display()))
}

pub fn mount(kind: &str, at: &str, options: &str) -> Result<()> {
    mount_from(kind, Path::new(at), kind, options)
}

/// For a file system that another kernel may lack.
pub fn mount_if_known(kind: &str, at: &str, options: &str) -> Result<()> {
    let known = fs::read_to_string("/proc/filesystems")?;
    if known.split_whitespace().any(|it| it == kind) {
        mount(kind, at, options)?;
    }
    Ok(())
}

pub fn share(tag: &str, at: impl AsRef<Path>) -> Result<()> {
    // Only the present folder changes during a run, and the host may be watching it.
    let cache = if tag == WORK { "mmap" } else { "loose" };
    let options = format!("trans=virtio,version=9p2000.L,msize=512000,access=client,cache={cache}");
    mount_from(tag, at.as_ref(), "9p", &options)
}

/// `flags` make it a bind mount or a move.
pub fn attach(from: &str, to: &str, flags: MsFlags) -> Result<()> {
    mount::mount(Some(from), to, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot mount {from} at {to}"))
}

/// Those of which each node has its own.
pub fn mount_for_node() -> Result<()> {
    [
        ("sysfs", "/sys", ""),
        ("cgroup2", "/sys/fs/cgroup", ""),
        ("debugfs", "/sys/kernel/debug", ""),
        ("tmpfs", "/dev/shm", "mode=1777"),
        ("mqueue", "/dev/mqueue", ""),
    ]
    .into_iter()
    .try_for_each(|(kind, at, options)| mount_if_known(kind, at, options))?;
    // Any group may ping.
    Ok(fs::write(
        "/proc/sys/net/ipv4/ping_group_range",
        "0 2147483647",
    )?)
}
