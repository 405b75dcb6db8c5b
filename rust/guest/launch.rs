// SPDX-License-Identifier: GPL-2.0

//! Starting a program on any node, as any user.
//!
//! A set-user-ID copy of this program does that. It gets its orders in a file, since the C library would
//! remove variables such as `LD_LIBRARY_PATH` from its environment.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::ErrorKind,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::{Child, Command, ExitCode, Stdio},
};

use anyhow::{bail, Context, Result};
use nix::{
    sys::{
        memfd::{memfd_create, MemFdCreateFlag},
        resource::{getrlimit, setrlimit, Resource},
        stat::{umask, Mode},
    },
    unistd::{self, Gid, Uid},
};
use serde::{Deserialize, Serialize};

use crate::{nodes, plan::Bytes};

pub const NAME: &str = "softib-launch";
pub const PROGRAM: &str = "/run/softib/guest";
pub const PRIVILEGED: &str = "/run/softib/privileged";

#[derive(Deserialize, Serialize)]
pub struct Launch {
    /// Without one, it stays where it is.
    pub node: Option<String>,
    pub user: User,
    pub folder: Bytes,
    pub argv: Vec<Bytes>,
    pub environment: Vec<(Bytes, Bytes)>,
    /// Without them, it keeps those of the process that starts it.
    pub settings: Option<Settings>,
    #[serde(default)]
    pub leads_session: bool,
    /// The controlling terminal of that session.
    pub terminal: Option<Bytes>,
}

/// What a command takes over from its caller besides the environment. The limits are soft ones.
#[derive(Deserialize, Serialize)]
pub struct Settings {
    umask: u32,
    max_files: u64,
    max_stack: u64,
}

#[derive(Default, Deserialize, Serialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// This program at `path`, in the role that `name` picks.
pub fn own_program(path: &str, name: &str) -> Command {
    let mut command = Command::new(path);
    command.arg0(name).env_clear();
    command
}

impl Settings {
    fn own() -> Result<Self> {
        let mask = umask(Mode::empty());
        umask(mask);
        Ok(Self {
            umask: mask.bits(),
            max_files: getrlimit(Resource::RLIMIT_NOFILE)?.0,
            max_stack: getrlimit(Resource::RLIMIT_STACK)?.0,
        })
    }

    fn apply(self) -> Result<()> {
        umask(Mode::from_bits_truncate(self.umask));
        for (resource, soft) in [
            (Resource::RLIMIT_NOFILE, self.max_files),
            (Resource::RLIMIT_STACK, self.max_stack),
        ] {
            let (_, hard) = getrlimit(resource)?;
            setrlimit(resource, soft.min(hard), hard)?;
        }
        Ok(())
    }
}

impl Launch {
    /// With all else as the calling process has it.
    pub fn here(argv: &[OsString]) -> Result<Self> {
        Ok(Self {
            node: None,
            user: User {
                uid: unistd::getuid().into(),
                gid: unistd::getgid().into(),
                groups: unistd::getgroups()?.into_iter().map(Into::into).collect(),
            },
            folder: Bytes(env::current_dir()?.into()),
            argv: argv.iter().cloned().map(Bytes).collect(),
            environment: env::vars_os()
                .map(|(name, value)| (Bytes(name), Bytes(value)))
                .collect(),
            settings: Some(Settings::own()?),
            leads_session: false,
            terminal: None,
        })
    }

    pub fn spawn(&self, [input, output, errors]: [Stdio; 3]) -> Result<Child> {
        let (mut command, _orders) = self.command()?;
        Ok(command.stdin(input).stdout(output).stderr(errors).spawn()?)
    }

    /// Replaces the calling process.
    pub fn exec(&self) -> Result<ExitCode> {
        let (mut command, _orders) = self.command()?;
        Err(command.exec().into())
    }

    /// The file has to stay open until the command has started.
    fn command(&self) -> Result<(Command, File)> {
        let orders = File::from(memfd_create(c"orders", MemFdCreateFlag::empty())?);
        fs::write(
            descriptor_path(orders.as_raw_fd()),
            serde_json::to_vec(self)?,
        )?;
        let mut command = own_program(PRIVILEGED, NAME);
        command.arg(orders.as_raw_fd().to_string());
        Ok((command, orders))
    }
}

fn descriptor_path(descriptor: i32) -> String {
    format!("/proc/self/fd/{descriptor}")
}

/// Follows the orders in the file whose descriptor is the only argument.
pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let descriptor = arguments.first().and_then(|it| it.to_str()?.parse().ok());
    let descriptor = descriptor.context("expected a file descriptor")?;
    let launch: Launch = serde_json::from_slice(&fs::read(descriptor_path(descriptor))?)?;
    unistd::close(descriptor)?;
    let [program, arguments @ ..] = &launch.argv[..] else {
        bail!("there is no command");
    };

    if let Some(node) = &launch.node {
        nodes::enter(node)?;
    }
    if launch.leads_session {
        unistd::setsid()?;
    }
    if let Some(terminal) = &launch.terminal {
        // A session's leader acquires the first terminal that it opens.
        File::open(terminal.path())?;
    }
    if let Some(settings) = launch.settings {
        settings.apply()?;
    }
    env::set_current_dir(launch.folder.path())
        .with_context(|| format!("cannot enter {}", launch.folder.path().display()))?;
    let User { uid, gid, groups } = launch.user;
    unistd::setgroups(&Vec::from_iter(groups.into_iter().map(Gid::from_raw)))?;
    unistd::setgid(Gid::from_raw(gid))?;
    unistd::setuid(Uid::from_raw(uid))?;

    let error = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(launch.environment)
        .exec();
    let program = program.path().display();
    Ok(ExitCode::from(match error.kind() {
        ErrorKind::NotFound => {
            eprintln!("{program}: command not found");
            127
        }
        _ => {
            eprintln!("{program}: {error}");
            126
        }
    }))
}
