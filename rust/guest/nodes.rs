// SPDX-License-Identifier: GPL-2.0

//! The hosts of a cluster. Each is another guest, or a set of namespaces that a process of its own keeps alive.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::{fs::symlink, process::CommandExt},
    path::PathBuf,
    process::{ExitCode, Stdio},
};

use anyhow::{ensure, Context, Result};
use nix::{
    mount::{umount2, MntFlags, MsFlags},
    sched::{setns, unshare, CloneFlags},
    unistd::{pause, sethostname},
};

use crate::{
    launch::{own_program, PROGRAM},
    mounts,
};

pub const NAME: &str = "softib-node";
/// Each node of this guest has a link there, to its process in `/proc`. Each other node has a socket.
const FOLDER: &str = "/run/softib/nodes";
const POWER_FOLDER: &str = "/run/softib/power";
const NAMESPACES: [(&str, CloneFlags); 4] = [
    ("net", CloneFlags::CLONE_NEWNET),
    ("uts", CloneFlags::CLONE_NEWUTS),
    ("ipc", CloneFlags::CLONE_NEWIPC),
    ("mnt", CloneFlags::CLONE_NEWNS),
];

/// The first of them gets the initial namespaces.
pub fn create(names: &[String]) -> Result<()> {
    fs::create_dir_all(FOLDER)?;
    fs::create_dir_all("/run/netns")?;
    for (index, name) in names.iter().enumerate() {
        let pid = match index {
            0 => sethostname(name).map(|()| 1)?,
            _ => start(name)?,
        };
        symlink(format!("/proc/{pid}"), path_of(name))?;
        symlink(format!("/proc/{pid}/ns/net"), format!("/run/netns/{name}"))?;
    }
    Ok(())
}

fn start(name: &str) -> Result<u32> {
    let mut command = own_program(PROGRAM, NAME);
    let mut holder = command
        .arg(name)
        .process_group(0)
        .stdout(Stdio::piped())
        .spawn()?;
    let output = holder.stdout.take().context("no pipe")?;
    let is_ready = BufReader::new(output).lines().next().is_some();
    ensure!(is_ready, "cannot create {name}");
    Ok(holder.id())
}

/// Becomes the node that the argument names, says so with an empty line, and stays.
pub fn hold(arguments: &[OsString]) -> Result<ExitCode> {
    let name = arguments.first().context("expected a name")?;
    unshare(NAMESPACES.into_iter().map(|(_, flag)| flag).collect())?;
    sethostname(name)?;
    umount2("/sys", MntFlags::MNT_DETACH)?;
    mounts::mount_for_node()?;
    // MPI libraries take processes with one boot id for neighbours, which talk through shared memory.
    let boot_id = format!("/run/softib/{}.boot_id", name.to_string_lossy());
    fs::write(&boot_id, fs::read("/proc/sys/kernel/random/uuid")?)?;
    mounts::attach(
        &boot_id,
        "/proc/sys/kernel/random/boot_id",
        MsFlags::MS_BIND,
    )?;
    println!();
    loop {
        pause();
    }
}

pub fn path_of(name: &str) -> PathBuf {
    PathBuf::from(FOLDER).join(name)
}

/// A connection to this socket kills the node.
pub fn power_of(name: &str) -> PathBuf {
    PathBuf::from(POWER_FOLDER).join(name)
}

pub fn is_in_this_guest(name: &str) -> bool {
    path_of(name).is_symlink()
}

/// The name of the node that has this name or address, or another name in `/etc/hosts`.
pub fn resolve(host: &str) -> Option<String> {
    let hosts = fs::read_to_string("/etc/hosts").ok()?;
    let lines = hosts.lines().map(str::split_whitespace);
    let mut names = lines
        .filter(|names| names.clone().any(|name| name == host))
        .flatten();
    // The other names of a node have a suffix.
    let node = |name: &str| Some(name.split('-').next()?.to_owned());
    names.find_map(|name| node(name).filter(|node| path_of(node).symlink_metadata().is_ok()))
}

pub fn names() -> Result<Vec<String>> {
    let entries =
        fs::read_dir(FOLDER)?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned()));
    let mut names: Vec<String> = entries.collect::<Result<_>>()?;
    names.sort_by_key(|name| (name.len(), name.clone()));
    Ok(names)
}

/// Moves the calling process there. Its present folder becomes the root.
pub fn enter(name: &str) -> Result<()> {
    NAMESPACES.into_iter().try_for_each(|(file, flag)| {
        let namespace = File::open(path_of(name).join("ns").join(file));
        Ok(setns(
            namespace.with_context(|| format!("{name} is gone"))?,
            flag,
        )?)
    })
}
