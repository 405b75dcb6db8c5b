// SPDX-License-Identifier: GPL-2.0

//! `top`.

mod devices;
pub mod links;

use std::{
    io::{self, IsTerminal, Write},
    thread,
};

use anyhow::Result;

use crate::{
    cli::TopArgs,
    control::{self, Control},
    write_json,
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Calls `show` with each sample and the one before it.
fn repeat<S, W: Write>(
    args: &TopArgs,
    json: bool,
    out: &mut W,
    take: impl Fn() -> Result<S>,
    show: impl Fn(&S, &S, &mut W) -> Result<()>,
) -> Result<()> {
    let mut earlier = take()?;
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        thread::sleep(args.interval);
        let sample = take()?;
        if !json && io::stdout().is_terminal() && args.count != Some(1) {
            write!(out, "{CLEAR_SCREEN}")?;
        }
        show(&sample, &earlier, out)?;
        out.flush()?;
        earlier = sample;
    }
    Ok(())
}

pub fn run(args: &TopArgs, json: bool, out: &mut impl Write) -> Result<()> {
    control::require_module()?;
    if args.fabric {
        return repeat(
            args,
            json,
            out,
            links::Sample::take,
            |sample, earlier, out| {
                let view = sample.since(earlier);
                match json {
                    true => write_json(out, &view),
                    false => Ok(view.write(args.links, out)?),
                }
            },
        );
    }
    let device = args.device.as_deref();
    device.map(Control::open_for).transpose()?;
    let take = || devices::Sample::take(device);
    repeat(args, json, out, take, |sample, earlier, out| {
        let view = sample.since(earlier);
        match json {
            true => write_json(out, &view),
            false => Ok(view.write(args.qps, out)?),
        }
    })
}
