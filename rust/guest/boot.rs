// SPDX-License-Identifier: GPL-2.0

//! The first process: it makes the host's files the root, starts the agent, and reaps orphans.

use std::{
    env,
    fs::{self, File, Permissions},
    os::unix::fs::{symlink, PermissionsExt},
    process::ExitCode,
    thread,
    time::Duration,
};

use anyhow::{bail, Context, Result};
use nix::{
    kmod::{finit_module, ModuleInitFlags},
    mount::MsFlags,
    sys::{
        resource::{setrlimit, Resource, RLIM_INFINITY},
        wait::wait,
    },
    unistd::chroot,
};

use crate::{
    agent,
    launch::{own_program, PRIVILEGED, PROGRAM},
    mounts::{self, attach, mount, mount_if_known, share},
};

/// Another kernel may need some to reach the host's files. Their names give their order.
const MODULES: &str = "/modules";
/// `MODULE_INIT_COMPRESSED_FILE`
const COMPRESSED: ModuleInitFlags = ModuleInitFlags::from_bits_retain(4);
/// The soft and the hard limit on open files.
const MAX_FILES: (u64, u64) = (1024, 1 << 20);

pub fn run() -> Result<ExitCode> {
    load_modules()?;
    enter_root()?;
    mount_the_rest()?;
    setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY)?;
    setrlimit(Resource::RLIMIT_NOFILE, MAX_FILES.0, MAX_FILES.1)?;
    let agent = own_program(PROGRAM, agent::NAME).spawn()?.id();
    while wait()?.pid().map(|pid| pid.as_raw() as u32) != Some(agent) {}
    // The kernel is about to panic, and the agent's last words are still on their way to the console.
    thread::sleep(Duration::from_secs(1));
    bail!("the agent has ended")
}

fn load_modules() -> Result<()> {
    let entries = fs::read_dir(MODULES)?.map(|entry| Ok(entry?.path()));
    let mut modules: Vec<_> = entries.collect::<Result<_>>()?;
    modules.sort();
    modules.iter().try_for_each(|module| {
        let flags = match module.extension().is_some_and(|it| it == "ko") {
            true => ModuleInitFlags::empty(),
            false => COMPRESSED,
        };
        finit_module(&File::open(module)?, c"", flags)
            .with_context(|| format!("cannot load {}", module.display()))
    })
}

/// What is written to the new root stays in memory.
fn enter_root() -> Result<()> {
    share(mounts::ROOT, "/host")?;
    mount("tmpfs", "/changes", "mode=755")?;
    fs::create_dir("/changes/upper")?;
    fs::create_dir("/changes/work")?;
    let layers = "lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work,redirect_dir=on";
    mount("overlay", "/new", layers)?;

    mount("tmpfs", "/new/run", "mode=755")?;
    fs::create_dir("/new/run/softib")?;
    for (path, mode) in [(PROGRAM, 0o755), (PRIVILEGED, 0o4755)] {
        fs::copy("/init", format!("/new{path}"))?;
        fs::set_permissions(format!("/new{path}"), Permissions::from_mode(mode))?;
    }

    env::set_current_dir("/new")?;
    attach(".", "/", MsFlags::MS_MOVE)?;
    chroot(".")?;
    Ok(env::set_current_dir("/")?)
}

fn mount_the_rest() -> Result<()> {
    mount("proc", "/proc", "")?;
    mount("devtmpfs", "/dev", "")?;
    mount("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666")?;
    mount_if_known("hugetlbfs", "/dev/hugepages", "mode=1777")?;
    mount("tmpfs", "/run/lock", "mode=1777")?;
    mounts::mount_for_node()?;
    for (name, target) in [
        ("fd", ""),
        ("stdin", "/0"),
        ("stdout", "/1"),
        ("stderr", "/2"),
    ] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }
    let controllers = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers")?;
    let enabled: Vec<_> = controllers
        .split_whitespace()
        .map(|it| format!("+{it}"))
        .collect();
    Ok(fs::write(
        "/sys/fs/cgroup/cgroup.subtree_control",
        enabled.join(" "),
    )?)
}
