// SPDX-License-Identifier: GPL-2.0

//! `why` and `reasons`.

use std::io::Write;

use anyhow::Result;
use serde_json::json;
use softib::proto::reason::{Description, Reason, FABRIC};

use crate::{cli::WhyArgs, control::Control, failures::explain, write_json};

const NOTHING: &str = "\
libibverbs and the RDMA core refuse some calls before softib sees them:
    ibv_reg_mr with REMOTE_WRITE or REMOTE_ATOMIC, but without LOCAL_WRITE
    an address without is_global on RoCE, or whose port_num or sgid_index does not exist
    a dgid that no host on the network answers for
    a post to a full queue, or with more SGEs or inline data than the QP has room for
    destroying a PD, CQ or SRQ that is still in use";

pub fn run(args: &WhyArgs, json: bool, out: &mut impl Write) -> Result<()> {
    let known = Control::require()?.failures()?.reports;
    // A device that has been deleted may still have failures.
    if let Some(device) = &args.device {
        if device != FABRIC && !known.iter().any(|report| report.device == *device) {
            Control::open_for(device)?;
        }
    }

    let wanted = known
        .iter()
        .filter(|report| args.all || !report.is_routine());
    let mut explanations = explain(wanted, &known);
    explanations.retain(|each| {
        args.device
            .as_deref()
            .is_none_or(|name| each.concerns(name))
    });
    for each in &explanations {
        match json {
            true => each.write_json(out)?,
            false => each.write_text(
                &format!("{} ago, ", humantime::format_duration(each.age())),
                out,
            )?,
        }
    }
    if explanations.is_empty() && !json {
        writeln!(out, "softib has seen no recent failure of yours.")?;
        if !args.all && known.iter().any(|report| report.is_routine()) {
            writeln!(
                out,
                "There are routine ones, such as retries and flushes, which --all shows."
            )?;
        }
        writeln!(out, "{NOTHING}")?;
    }
    Ok(())
}

fn write_table(entries: &[&Description], out: &mut impl Write) -> Result<()> {
    writeln!(
        out,
        "| Number | Name | Meaning | Values |\n|---|---|---|---|"
    )?;
    for entry in entries {
        let values: Vec<_> = entry
            .values
            .iter()
            .map(|name| format!("`{name}`"))
            .collect();
        let (number, name) = (entry.number, entry.name.to_string_lossy());
        let (meaning, values) = (entry.meaning.trim(), values.join(", "));
        writeln!(out, "| {number} | `{name}` | {meaning} | {values} |")?;
    }
    Ok(())
}

pub fn list_reasons(only: Option<&Description>, json: bool, out: &mut impl Write) -> Result<()> {
    let entries = only.map_or_else(|| Reason::ALL.iter().collect(), |entry| vec![entry]);
    if !json {
        return write_table(&entries, out);
    }
    entries.iter().try_for_each(|entry| {
        let (name, meaning) = (entry.name.to_string_lossy(), entry.meaning.trim());
        write_json(out, &json!({"number": entry.number, "name": name, "meaning": meaning, "values": entry.values}))
    })
}
