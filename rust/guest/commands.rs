// SPDX-License-Identifier: GPL-2.0

//! `softib-on`, and the parts of `ssh` and `sudo` that scripts use. All keep the folder and the environment.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{anyhow, bail, Context, Result};
use nix::unistd::dup2;

use crate::{
    launch::{Launch, User, PROGRAM},
    nodes,
    plan::Bytes,
    remote,
};

/// Options, each a letter with its value if it takes one.
type Options = Vec<(char, Option<String>)>;

/// Splits off the options at the start. The letters of `with_value` take a value.
fn options<'a>(mut words: &'a [OsString], with_value: &str) -> Result<(Options, &'a [OsString])> {
    let mut options = Options::new();
    while let [word, rest @ ..] = words {
        let word = word.to_string_lossy();
        let Some(letters) = word.strip_prefix('-') else {
            break;
        };
        words = rest;
        match letters.strip_prefix('-') {
            Some("") => break,
            Some(long) if long.starts_with("preserve-env") || long == "non-interactive" => continue,
            Some(_) => bail!("{word} is not supported in a guest of softib-run"),
            None => {}
        }
        let (flags, valued) = letters.split_at(
            letters
                .find(|it| with_value.contains(it))
                .unwrap_or(letters.len()),
        );
        options.extend(flags.chars().map(|letter| (letter, None)));
        let mut valued = valued.chars();
        if let Some(letter) = valued.next() {
            let value = match (valued.as_str(), words) {
                ("", [value, rest @ ..]) => {
                    words = rest;
                    value.to_string_lossy().into_owned()
                }
                ("", []) => bail!("-{letter} needs a value"),
                (value, _) => value.into(),
            };
            options.push((letter, Some(value)));
        }
    }
    Ok((options, words))
}

/// The user's shell, which runs these words as one line if there are any.
fn shell(words: &[OsString]) -> Vec<OsString> {
    let shell = env::var_os("SHELL").unwrap_or("/bin/sh".into());
    match words {
        [] => vec![shell],
        _ => vec![shell, "-c".into(), words.join(OsStr::new(" "))],
    }
}

fn user_named(name: &str) -> Result<User> {
    // A static program has no name service switch to ask.
    let passwd = std::fs::read_to_string("/etc/passwd")?;
    let mut entries = passwd.lines().map(|line| Vec::from_iter(line.split(':')));
    let user = entries.find_map(|entry| match entry[..] {
        [own, _, uid, gid, ..] if own == name || name.strip_prefix('#') == Some(uid) => {
            let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
            Some(User {
                uid,
                gid,
                groups: vec![gid],
            })
        }
        _ => None,
    });
    user.with_context(|| format!("there is no user {name}"))
}

fn run_on(node: String, mut launch: Launch) -> Result<ExitCode> {
    if !nodes::is_in_this_guest(&node) {
        return remote::run(&node, launch);
    }
    launch.node = Some(node);
    launch.exec()
}

/// `softib-on NODE [COMMAND...]` or `softib-on --kill NODE`
pub fn on(arguments: &[OsString]) -> Result<ExitCode> {
    let usage = || -> Result<_> {
        Ok(format!(
            "usage: softib-on NODE [COMMAND...] or softib-on --kill NODE, where NODE is one of {}",
            nodes::names()?.join(", ")
        ))
    };
    let (node, command) = match arguments {
        [help] if help == "--help" || help == "-h" => {
            println!("{}", usage()?);
            return Ok(ExitCode::SUCCESS);
        }
        [kill, node] if kill == "--kill" => (node, None),
        [node, dashes, command @ ..] if dashes == "--" => (node, Some(command)),
        [node, command @ ..] => (node, Some(command)),
        [] => bail!(usage()?),
    };
    let Some(node) = nodes::resolve(&node.to_string_lossy()) else {
        bail!("there is no node {node:?}; {}", usage()?);
    };
    match command {
        None => remote::kill(&node),
        Some([]) => run_on(node, Launch::here(&shell(&[]))?),
        Some(command) => run_on(node, Launch::here(command)?),
    }
}

/// `ssh [OPTION...] [USER@]NODE [OPTION...] [WORD...]`. Any other host is left to the real `ssh`.
pub fn ssh(arguments: &[OsString]) -> Result<ExitCode> {
    const WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";
    let (mut given, rest) = options(arguments, WITH_VALUE)?;
    let destination = rest
        .first()
        .map(|it| it.to_string_lossy())
        .unwrap_or_default();
    let (login, host) = destination
        .rsplit_once('@')
        .map_or((None, &*destination), |(login, host)| (Some(login), host));
    let Some(node) = nodes::resolve(host) else {
        return real_ssh(arguments, host);
    };
    let (more, words) = options(&rest[1..], WITH_VALUE)?;
    given.extend(more);

    let mut launch = Launch::here(&shell(words))?;
    for (letter, value) in given
        .into_iter()
        .chain(login.map(|it| ('l', Some(it.into()))))
    {
        match (letter, value) {
            ('l', Some(name)) => launch.user = user_named(&name)?,
            ('n', _) => drop(dup2(File::open("/dev/null")?.as_raw_fd(), 0)?),
            ('D' | 'L' | 'R' | 'W' | 'w' | 'J' | 'O' | 'N' | 'f' | 's' | 'G', _) => {
                bail!("-{letter} is not supported between nodes")
            }
            // The others are about a connection, and there is none.
            _ => {}
        }
    }
    run_on(node, launch)
}

fn real_ssh(arguments: &[OsString], host: &str) -> Result<ExitCode> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let is_other = |path: &Path| path.canonicalize().is_ok_and(|it| it != Path::new(PROGRAM));
    let real = env::split_paths(&folders)
        .map(|it| it.join("ssh"))
        .find(|it| is_other(it));
    let real = real.ok_or_else(|| anyhow!("{host:?} is no node, and the host has no ssh"))?;
    Err(Command::new(real).args(arguments).exec().into())
}

/// `sudo [OPTION...] [NAME=VALUE...] COMMAND...`
pub fn sudo(arguments: &[OsString]) -> Result<ExitCode> {
    let (given, rest) = options(arguments, "up")?;
    let settings = rest.iter().map_while(|word| {
        let (name, value) = word
            .as_bytes()
            .split_at(word.as_bytes().iter().position(|&it| it == b'=')?);
        let is_name = name
            .iter()
            .all(|&it| it.is_ascii_alphanumeric() || it == b'_');
        is_name.then(|| {
            [name, &value[1..]]
                .map(|it| Bytes(OsStr::from_bytes(it).into()))
                .into()
        })
    });
    let settings: Vec<(Bytes, Bytes)> = settings.collect();
    let mut launch = Launch::here(&rest[settings.len()..])?;
    let caller = std::mem::take(&mut launch.user);
    let mut may_be_empty = false;
    for (letter, value) in given {
        match (letter, value) {
            ('u', Some(name)) => launch.user = user_named(&name)?,
            ('s' | 'i', _) if launch.argv.is_empty() => {
                launch.argv = shell(&[]).into_iter().map(Bytes).collect()
            }
            ('v' | 'k' | 'K', _) => may_be_empty = true,
            // No password is asked for, and the environment is always kept.
            ('s' | 'i' | 'E' | 'H' | 'n' | 'S' | 'A' | 'p', _) => {}
            _ => bail!("-{letter} is not supported in a guest of softib-run"),
        }
    }
    match (launch.argv.is_empty(), may_be_empty) {
        (true, true) => return Ok(ExitCode::SUCCESS),
        (true, false) => bail!("usage: sudo [-u USER] [NAME=VALUE...] COMMAND..."),
        (false, _) => {}
    }
    let ids = [("SUDO_UID", caller.uid), ("SUDO_GID", caller.gid)];
    launch
        .environment
        .extend(ids.map(|(name, id)| (Bytes(name.into()), Bytes(id.to_string().into()))));
    launch.environment.extend(settings);
    launch.exec()
}
