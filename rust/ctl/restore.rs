// SPDX-License-Identifier: GPL-2.0

//! `restore`.

use std::{
    collections::BTreeSet,
    io::Write,
    path::Path,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{ensure, Context, Result};
use nix::net::if_::if_nametoindex;
use serde::Serialize;
use softibctl::{
    config::{self, Entry, Link, LinkType},
    netfile,
    text::Place,
};

use crate::{cli::RestoreArgs, control, fabric::Fabric, links, tool, write_json};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Valid,
    Added,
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
    // Else `type rxe` could load `rdma_rxe`.
    if !pending.is_empty() && !control::module_is_loaded() {
        tool::run("modprobe", &["softib"])
            .context("cannot load softib; \"softibctl doctor\" says why")?;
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
    if let Entry::Fabric { file, hcas } = entry {
        netfile::read(file, *hcas)?;
    }
    Ok(Outcome::Valid)
}

fn apply(entry: &Entry) -> Result<Outcome> {
    match entry {
        Entry::Link(link) => add_link(link),
        Entry::Fabric { file, hcas } => add_fabric(file, *hcas),
    }
}

fn has_netdev(link: &Link) -> bool {
    if_nametoindex(link.netdev.as_str()).is_ok()
}

fn add_link(link: &Link) -> Result<Outcome> {
    let Link { name, kind, netdev } = link;
    ensure!(
        has_netdev(link),
        "there is no netdev {netdev}: \"ip link\" lists them"
    );
    let ports = links::ports()?;
    let Some(namesake) = ports.iter().find(|port| port.device == *name) else {
        links::add(link).with_context(|| format!("cannot add {name} on {netdev}"))?;
        return Ok(Outcome::Added);
    };
    let is_same = control::hcas()?.iter().any(|hca| {
        hca.name == *name
            && match hca.link {
                control::Link::Roce => {
                    *kind == LinkType::Rxe && namesake.netdev.as_ref() == Some(netdev)
                }
                control::Link::InfiniBand => *kind == LinkType::Softib,
            }
    });
    ensure!(
        is_same,
        "another device is named {name} already: \"rdma link\" lists them"
    );
    Ok(Outcome::Present)
}

fn add_fabric(file: &Path, hcas: Option<usize>) -> Result<Outcome> {
    let topology = netfile::read(file, hcas)?;
    let fabric = Fabric::open()?;
    let present: BTreeSet<_> = fabric
        .survey()?
        .nodes
        .into_iter()
        .map(|node| node.name)
        .collect();
    if topology
        .nodes
        .iter()
        .all(|node| present.contains(&node.name))
    {
        return Ok(Outcome::Present);
    }
    fabric.load(&topology)?;
    Ok(Outcome::Added)
}
