// SPDX-License-Identifier: GPL-2.0

//! `list` and `watch`.

use std::{collections::BTreeMap, fs, io::Write};

use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde::Serialize;

use crate::{
    control::{self, Control, Event, Hca, Link},
    write_json,
};

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    hca: Hca,
    ports: Vec<Port>,
}

#[derive(Serialize)]
struct Port {
    port: u8,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    lid: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    netdev: Option<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    event: &'a str,
    #[serde(flatten)]
    hca: Option<&'a Hca>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u32>,
}

impl Port {
    fn read(hca: &Hca, port: u8) -> Option<Self> {
        let read = |file| {
            let text = fs::read_to_string(format!(
                "/sys/class/infiniband/{}/ports/{port}/{file}",
                hca.name
            ));
            Some(text.ok()?.split_whitespace().last()?.to_owned())
        };
        let lid = read("lid").filter(|_| hca.link == Link::InfiniBand);
        Some(Self {
            port,
            state: read("state")?.to_lowercase(),
            lid: lid.and_then(|lid| u16::from_str_radix(lid.trim_start_matches("0x"), 16).ok()),
            netdev: read("gid_attrs/ndevs/0"),
        })
    }
}

pub fn list(json: bool, out: &mut impl Write) -> Result<()> {
    let with_ports = |hca| Listed {
        ports: (1..=u8::MAX)
            .map_while(|port| Port::read(&hca, port))
            .collect(),
        hca,
    };
    let all: Vec<_> = control::hcas()?.into_iter().map(with_ports).collect();
    if json {
        return write_json(out, &all);
    }
    let width = all
        .iter()
        .map(|listed| listed.hca.name.len())
        .fold(4, usize::max);
    writeln!(
        out,
        "{:width$}  {:10}  {:18}  PORTS",
        "NAME", "LINK", "GUID"
    )?;
    for Listed { hca, ports } in &all {
        let link = if hca.link == Link::Roce {
            "RoCE"
        } else {
            "InfiniBand"
        };
        let ports: Vec<_> = ports
            .iter()
            .map(
                |Port {
                     port,
                     state,
                     lid,
                     netdev,
                 }| match (lid, netdev) {
                    (Some(lid @ 1..), _) => format!("{port}: {state}, LID {lid}"),
                    (_, Some(netdev)) => format!("{port}: {state}, on {netdev}"),
                    _ => format!("{port}: {state}"),
                },
            )
            .collect();
        writeln!(
            out,
            "{:width$}  {link:10}  {}  {}",
            hca.name,
            hca.guid,
            ports.join("; ")
        )?;
    }
    Ok(())
}

/// Reports each arrival and removal once, whether an event or a listing shows it first.
struct Watcher<'a, W> {
    known: BTreeMap<u32, Hca>,
    json: bool,
    out: &'a mut W,
}

impl<W: Write> Watcher<'_, W> {
    fn report(&mut self, event: &str, hca: Option<&Hca>, port: Option<u32>) -> Result<()> {
        match (hca, port) {
            _ if self.json => write_json(self.out, &Report { event, hca, port })?,
            (Some(hca), Some(port)) => writeln!(self.out, "{}/{port} {event}", hca.name)?,
            (Some(hca), None) => writeln!(self.out, "{} {event}", hca.name)?,
            (None, _) => writeln!(self.out, "{event}: some port events were lost")?,
        }
        Ok(self.out.flush()?)
    }

    fn add(&mut self, event: &str, hca: Hca) -> Result<()> {
        match self.known.insert(hca.id, hca.clone()) {
            None => self.report(event, Some(&hca), None),
            Some(_) => Ok(()),
        }
    }

    fn remove(&mut self, id: u32) -> Result<()> {
        self.known
            .remove(&id)
            .map_or(Ok(()), |hca| self.report("removed", Some(&hca), None))
    }

    fn catch_up(&mut self, event: &str, listed: Vec<Hca>) -> Result<()> {
        let gone = self
            .known
            .keys()
            .filter(|&&id| listed.iter().all(|hca| hca.id != id));
        for id in gone.copied().collect::<Vec<_>>() {
            self.remove(id)?;
        }
        listed.into_iter().try_for_each(|hca| self.add(event, hca))
    }

    /// Until the last HCA has left.
    fn follow(&mut self, mut control: Control, first_event: &str) -> Result<()> {
        control.watch_ports()?;
        self.catch_up(first_event, control.list()?)?;
        while let Some(event) = control.next_event()? {
            match event {
                Event::Arrived(hca) => self.add("arrived", hca),
                Event::Removed(hca) => self.remove(hca.id),
                Event::PortActive(hca, port) => self.report("active", Some(&hca), Some(port)),
                Event::PortDown(hca, port) => self.report("down", Some(&hca), Some(port)),
                Event::Overflow => self
                    .report("overflow", None, None)
                    .and_then(|()| self.catch_up("arrived", control.list()?)),
            }?;
        }
        self.catch_up("arrived", Vec::new())
    }
}

pub fn watch(json: bool, out: &mut impl Write) -> Result<()> {
    control::require_module()?;
    let devices = Inotify::init(InitFlags::empty())?;
    devices.add_watch("/dev", AddWatchFlags::IN_CREATE | AddWatchFlags::IN_ATTRIB)?;
    let mut watcher = Watcher {
        known: BTreeMap::new(),
        json,
        out,
    };
    let mut first_event = "present";
    loop {
        match Control::open()? {
            Some(control) => watcher.follow(control, first_event)?,
            None => drop(devices.read_events()?),
        }
        first_event = "arrived";
    }
}
