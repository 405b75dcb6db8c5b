// SPDX-License-Identifier: GPL-2.0

//! `sm status` and `sm sweep`.

use std::{io::Write, thread, time::Duration};

use anyhow::{bail, ensure, Context, Result};
use nix::{
    errno::Errno,
    time::{clock_gettime, ClockId},
};
use serde::Serialize;
use softibctl::topology::Guid;

use crate::{
    control::{self, uapi, Account, Control, Hca, ManagerInfo},
    write_json,
};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Serialize)]
struct Status {
    enabled: bool,
    busy: bool,
    managers: Vec<Manager>,
    sweeps: u64,
    last_sweep: Option<Sweep>,
    smps: Account,
    traps: Account,
}

#[derive(Serialize)]
struct Manager {
    #[serde(flatten)]
    kind: Kind,
    hca: String,
    port: u32,
    guid: Guid,
    lid: u32,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Kind {
    Embedded {
        switches: u32,
        adapter_ports: u32,
    },
    #[serde(rename = "embedded_standby")]
    EmbeddedStandby,
    Master,
    Standby,
}

#[derive(Serialize)]
struct Sweep {
    seconds: f64,
    seconds_ago: f64,
    complete: bool,
}

impl Manager {
    /// There is none if its HCA has just left.
    fn new(info: &ManagerInfo, hcas: &[Hca]) -> Option<Self> {
        Some(Self {
            kind: match info.kind {
                uapi::SOFTIB_MANAGER_EMBEDDED => Kind::Embedded {
                    switches: info.switches,
                    adapter_ports: info.adapter_ports,
                },
                uapi::SOFTIB_MANAGER_EMBEDDED_STANDBY => Kind::EmbeddedStandby,
                uapi::SOFTIB_MANAGER_MASTER => Kind::Master,
                _ => Kind::Standby,
            },
            hca: hcas.iter().find(|hca| hca.id == info.hca)?.name.clone(),
            port: info.port,
            guid: Guid(u64::from_be(info.port_guid)),
            lid: info.lid,
        })
    }
}

impl Status {
    fn read(control: &Control) -> Result<Self> {
        let ((raw, managers), hcas) = (control.sm_status()?, control.list()?);
        let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
        Ok(Self {
            enabled: raw.flags & u64::from(uapi::SOFTIB_SM_ENABLED) != 0,
            busy: raw.flags & u64::from(uapi::SOFTIB_SM_BUSY) != 0,
            managers: managers
                .iter()
                .filter_map(|info| Manager::new(info, &hcas))
                .collect(),
            sweeps: raw.sweeps,
            last_sweep: (raw.sweeps != 0).then(|| Sweep {
                seconds: Duration::from_nanos(raw.last_sweep_ns).as_secs_f64(),
                seconds_ago: now
                    .saturating_sub(Duration::from_nanos(raw.last_sweep_end_ns))
                    .as_secs_f64(),
                complete: raw.flags & u64::from(uapi::SOFTIB_SM_INCOMPLETE) == 0,
            }),
            smps: raw.smps,
            traps: raw.traps,
        })
    }

    fn write(&self, out: &mut impl Write) -> Result<()> {
        for Manager {
            kind,
            hca,
            port,
            lid,
            ..
        } in &self.managers
        {
            let who = match kind {
                Kind::Embedded {
                    switches,
                    adapter_ports,
                } => format!("embedded (switches: {switches}, adapter ports: {adapter_ports})"),
                Kind::EmbeddedStandby => "embedded, standby (the master is beyond a tunnel)".into(),
                Kind::Master => "outside, master".into(),
                Kind::Standby => "outside, standby".into(),
            };
            writeln!(out, "Manager:     {hca}/{port}, LID {lid}: {who}")?;
        }
        if self.managers.is_empty() {
            writeln!(out, "Manager:     none")?;
        }
        let state = match (self.enabled, self.busy) {
            (false, _) => "off (subnet_manager=0)",
            (true, true) => "busy",
            (true, false) => "idle",
        };
        writeln!(out, "Embedded:    {state}")?;
        if let Some(Sweep {
            seconds,
            seconds_ago,
            complete,
        }) = self.last_sweep
        {
            let (number, remark) = (self.sweeps, if complete { "" } else { ", incomplete" });
            writeln!(
                out,
                "Last sweep:  number {number}, {seconds_ago:.1} s ago, took {:.1} ms{remark}",
                seconds * 1e3
            )?;
        }
        for (name, account) in [("SMPs:", self.smps), ("Traps:", self.traps)] {
            let Account {
                sent,
                answered,
                timed_out,
                failed,
                outstanding,
                on_the_wire,
            } = account;
            writeln!(
                out,
                "{name:13}{sent} sent, {answered} answered, {timed_out} timed out, {failed} failed; \
                 {outstanding} outstanding, {on_the_wire} on the wire"
            )?;
        }
        Ok(())
    }
}

fn open() -> Result<Control> {
    control::require_module()?;
    Control::open()?.context("there is no HCA: run \"rdma link add hca0 type softib netdev lo\" or \"softibctl fabric load\" first")
}

pub fn status(json: bool, out: &mut impl Write) -> Result<()> {
    let status = Status::read(&open()?)?;
    match json {
        true => write_json(out, &status),
        false => status.write(out),
    }
}

pub fn sweep() -> Result<()> {
    let control = open()?;
    match control.request_sweep() {
        Err(Errno::EPERM) => bail!("only root may ask for a sweep: use sudo"),
        Err(Errno::EOPNOTSUPP) => {
            bail!("the embedded manager is off: load the module without subnet_manager=0")
        }
        result => result.context(control::PATH)?,
    }
    let (mut status, _) = control.sm_status()?;
    // One sweep may have been under way, and changes may never let the manager rest.
    let enough = status.sweeps + 2;
    while status.flags & u64::from(uapi::SOFTIB_SM_BUSY) != 0 && status.sweeps < enough {
        thread::sleep(POLL_INTERVAL);
        (status, _) = control.sm_status()?;
    }
    ensure!(
        status.flags & u64::from(uapi::SOFTIB_SM_INCOMPLETE) == 0,
        "the sweep was incomplete, and will be repeated: \"softibctl sm status\" has the counts"
    );
    Ok(())
}
