// SPDX-License-Identifier: GPL-2.0

//! `inject`.

use std::{io::Write, process::ExitCode, time::Duration};

use anyhow::{bail, ensure, Result};
use clap::ValueEnum;
use nix::errno::Errno;
use serde::Serialize;
use softib::proto::{
    inject::{Request, Schedule},
    transport::WcStatus,
};

use crate::{
    cli::{Fault, InjectArgs},
    control::Target,
    hold::{as_failure, hold},
    write_json,
};

const DEFAULT_DELAY: Duration = Duration::from_millis(10);

#[derive(Serialize)]
struct Outcome<'a> {
    device: &'a str,
    fault: &'a str,
    fired: u64,
    seen: u64,
    device_removed: bool,
}

fn request(args: &InjectArgs) -> Result<Request> {
    use Fault::*;
    let (fault, selectors) = (args.fault, &args.selectors);
    let value = match (fault, args.status, args.errno, args.port) {
        (Completion, status, None, None) => status.unwrap_or(WcStatus::General as u32),
        (CreateQp | CreateCq | CreateMr, None, errno, None) => {
            errno.unwrap_or(Errno::ENOMEM as u32)
        }
        (PortDown, None, None, port) => port.unwrap_or(1),
        (_, None, None, None) => 0,
        _ => bail!(
            "--status is only for completion, --errno for the creations, and --port for port-down"
        ),
    };

    let repeats = selectors.every.is_some() || selectors.probability.is_some();
    let counts = repeats
        || selectors.after.or(selectors.nth).is_some()
        || selectors.opcode.is_some()
        || selectors.own;
    let (of_qp, of_device) = (
        matches!(fault, QpFatal | CqOverrun),
        matches!(fault, PortDown | DeviceFatal),
    );
    let is_single = selectors.nth.is_some()
        || ((of_qp || of_device || matches!(fault, Completion)) && !repeats);
    let time = args
        .time
        .or(matches!(fault, Delay).then_some(DEFAULT_DELAY));
    Ok(Request {
        fault: fault as u32,
        received: args.received,
        at_once: !counts
            && if selectors.qp.is_some() {
                of_qp
            } else {
                of_device && !args.received
            },
        qp: selectors.qp,
        opcodes: selectors.opcode.unwrap_or_default(),
        value,
        duration_ns: time.unwrap_or_default().as_nanos().try_into()?,
        schedule: Schedule {
            after: selectors
                .nth
                .map(|nth| nth - 1)
                .or(selectors.after)
                .unwrap_or(0),
            every: selectors.every.unwrap_or(0),
            probability: selectors.probability,
            seed: selectors.seed.unwrap_or(0),
            count: selectors.count.unwrap_or(is_single.into()),
        },
    })
}

pub fn run(args: &InjectArgs, json: bool, out: &mut impl Write) -> Result<ExitCode> {
    let mut request = request(args)?;
    let (control, target) = Target::open(&args.device)?;
    if target.is_switch_port() {
        ensure!(
            args.port.is_none() && !args.selectors.own,
            "--port and --own are only for a device"
        );
        // The target is the port already.
        if matches!(args.fault, Fault::PortDown) {
            request.value = 0;
        }
    }
    let rule = control.inject(&target, &request, args.selectors.own)?;
    let name = args.fault.to_possible_value().unwrap_or_default();
    let (device, fault) = (target.name.as_str(), name.get_name());

    let banner = format!("Holding {fault} on {device} until interrupted.");
    // A rule has nothing to read, so this returns when it ends.
    let status = hold(
        || rule.stop(),
        &args.command,
        &banner,
        || rule.read(&mut [0]).map(drop),
    )?;

    let progress = rule.progress()?;
    let (fired, seen, device_removed) = (progress.hits, progress.seen, progress.has_hca_left());
    if json {
        write_json(
            out,
            &Outcome {
                device,
                fault,
                fired,
                seen,
                device_removed,
            },
        )?;
    } else {
        let times = if fired == 1 { "time" } else { "times" };
        let end = if device_removed {
            format!(", until the {} was removed", target.owner())
        } else {
            String::new()
        };
        writeln!(
            out,
            "{fault} on {device} fired {fired} {times} out of {seen}{end}."
        )?;
    }
    if fired == 0 && !args.allow_unfired {
        out.flush()?;
        eprintln!(
            "softibctl: the rule never fired, so nothing was tested (--allow-unfired accepts that)"
        );
        return Ok(as_failure(status));
    }
    Ok(status.into())
}
