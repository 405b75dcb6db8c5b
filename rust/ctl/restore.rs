// SPDX-License-Identifier: GPL-2.0

//! `restore`.

use std::{
    fs,
    io::Write,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{ensure, Result};
use serde::Serialize;
use softibctl::{
    config::{self, Entry, Link, LinkType},
    netfile,
    profile::Profile,
    text::Place,
    topology::Topology,
};

use crate::{
    cli::RestoreArgs,
    control,
    fabric::{Change, Fabric},
    links,
    new_link::{self, has_netdev, load_module},
    write_json,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Valid,
    Added,
    Updated,
    Present,
}

struct Reporter<'a, W> {
    json: bool,
    out: &'a mut W,
    status: ExitCode,
}

impl<W: Write> Reporter<'_, W> {
    fn fail(&mut self, place: &Place, error: &anyhow::Error) {
        eprintln!("softibctl: {place}: {error:#}");
        self.status = ExitCode::FAILURE;
    }

    fn report(&mut self, place: &Place, entry: &Entry, outcome: Result<Outcome>) -> Result<()> {
        #[derive(Serialize)]
        struct Report<'a> {
            #[serde(flatten)]
            entry: &'a Entry,
            outcome: Outcome,
        }

        match outcome {
            Err(error) => self.fail(place, &error),
            Ok(outcome) if self.json => write_json(self.out, &Report { entry, outcome })?,
            Ok(Outcome::Valid) => writeln!(self.out, "{entry}")?,
            Ok(Outcome::Added) => writeln!(self.out, "{entry}: added")?,
            Ok(Outcome::Updated) => writeln!(self.out, "{entry}: updated")?,
            Ok(Outcome::Present) => writeln!(self.out, "{entry}: there already")?,
        }
        Ok(self.out.flush()?)
    }
}

pub fn run(args: &RestoreArgs, json: bool, out: &mut impl Write) -> Result<ExitCode> {
    let started = Instant::now();
    let mut reporter = Reporter {
        json,
        out,
        status: ExitCode::SUCCESS,
    };
    let mut pending = Vec::new();
    for (place, entry) in config::read(&args.file)? {
        match entry {
            Ok(entry) if args.dry_run => reporter.report(&place, &entry, check(&entry))?,
            Ok(entry) => pending.push((place, entry)),
            Err(error) => reporter.fail(&place, &error),
        }
    }
    if !pending.is_empty() {
        load_module()?;
    }
    loop {
        let may_wait = started.elapsed() < args.wait.unwrap_or_default();
        let ready: Vec<_>;
        (pending, ready) = pending.into_iter().partition(|(_, entry)| {
            may_wait && matches!(entry, Entry::Link(link) if !has_netdev(link))
        });
        for (place, entry) in ready {
            reporter.report(&place, &entry, apply(&entry))?;
        }
        if pending.is_empty() {
            return Ok(reporter.status);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn check(entry: &Entry) -> Result<Outcome> {
    let like = match entry {
        Entry::Link(link) => &link.like,
        Entry::Fabric {
            file,
            hosts,
            slowdown,
            like,
        } => netfile::read(file, hosts, *slowdown).map(|_| like)?,
    };
    like.as_ref().map(Profile::read).transpose()?;
    Ok(Outcome::Valid)
}

fn apply(entry: &Entry) -> Result<Outcome> {
    match entry {
        Entry::Link(link) => add_link(link),
        Entry::Fabric {
            file,
            hosts,
            slowdown,
            like,
        } => add_fabric(&netfile::read(file, hosts, *slowdown)?, like.as_ref()),
    }
}

fn add_link(link: &Link) -> Result<Outcome> {
    let Link {
        name, kind, netdev, ..
    } = link;
    new_link::check(link)?;
    let ports = links::ports()?;
    let Some(namesake) = ports.iter().find(|port| port.device == *name) else {
        new_link::add(link)?;
        return Ok(Outcome::Added);
    };
    let link_layer = match control::module_is_loaded() {
        true => control::hcas()?
            .into_iter()
            .find(|hca| hca.name == *name)
            .map(|hca| hca.link),
        // `rdma_rxe` shows its netdev there, and an adapter has no such file.
        false => fs::exists(format!("/sys/class/infiniband/{name}/parent"))?
            .then_some(control::Link::Roce),
    };
    let is_same = match link_layer {
        Some(control::Link::Roce) => {
            *kind == LinkType::Rxe && namesake.netdev.as_ref() == Some(netdev)
        }
        Some(control::Link::InfiniBand) => *kind == LinkType::Softib,
        None => false,
    };
    ensure!(
        is_same,
        "another device is named {name} already: \"rdma link\" lists them"
    );
    new_link::require_profile(link)?;
    Ok(Outcome::Present)
}

fn add_fabric(topology: &Topology, like: Option<&Profile>) -> Result<Outcome> {
    Ok(match Fabric::open()?.update(topology, like)? {
        Change::None => Outcome::Present,
        Change::Added => Outcome::Added,
        Change::Updated => Outcome::Updated,
    })
}
