// SPDX-License-Identifier: GPL-2.0

//! `capture`.

mod frame;
mod line;
mod pcapng;

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{ensure, Context, Result};
use serde::Serialize;

use self::{frame::Frame, line::Lines, pcapng::PcapNg};
use crate::{
    cli::CaptureArgs,
    control::{Progress, Registration, Target},
    hold::hold,
    write_json,
};

const READ_LEN: usize = 256 << 10;

/// Where packets go.
trait Sink: Send {
    /// `lost` packets have been missed since the last one.
    fn write(&mut self, frame: &Frame<'_>, lost: u64) -> Result<()>;
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self, summary: &Summary) -> Result<()>;
}

#[derive(Default, Serialize)]
struct Summary {
    captured: u64,
    lost: u64,
    device_removed: bool,
}

fn open_sink(args: &CaptureArgs, target: &Target, json: bool) -> Result<Box<dyn Sink>> {
    let out: Box<dyn Write + Send> = match &args.write {
        None => {
            return Ok(Box::new(Lines {
                out: BufWriter::new(io::stdout()),
                json,
            }))
        }
        Some(path) if path.as_os_str() == "-" => {
            ensure!(
                !io::stdout().is_terminal(),
                "pcapng is not for a terminal: pipe it, or leave out -w"
            );
            Box::new(io::stdout())
        }
        Some(path) => Box::new(File::create(path).with_context(|| path.display().to_string())?),
    };
    Ok(Box::new(PcapNg::new(
        BufWriter::new(out),
        target,
        args.snaplen,
    )?))
}

fn copy(
    capture: &Registration,
    target: &Target,
    limit: u64,
    sink: &mut dyn Sink,
    summary: &mut Summary,
) -> Result<()> {
    let mut buffer = vec![0; READ_LEN];
    while summary.captured < limit {
        sink.flush()?;
        let packets = capture.read(&mut buffer)?;
        if packets.is_empty() {
            let progress @ Progress { lost, .. } = capture.progress()?;
            (summary.lost, summary.device_removed) = (lost, progress.has_hca_left());
            break;
        }
        for (packet, bytes) in packets
            .into_iter()
            .take((limit - summary.captured) as usize)
        {
            sink.write(
                &Frame {
                    link: target.link,
                    packet,
                    bytes,
                },
                packet.lost - summary.lost,
            )?;
            (summary.captured, summary.lost) = (summary.captured + 1, packet.lost);
        }
    }
    sink.finish(summary)?;
    Ok(sink.flush()?)
}

pub fn run(args: &CaptureArgs, json: bool) -> Result<ExitCode> {
    let (control, target) = Target::open(&args.device)?;
    // A line needs the whole packet, to check its ICRC. A frame is longer than its packet, so the file's
    // limit never cuts what the kernel has cut.
    let snaplen = args.write.as_ref().map_or(0, |_| args.snaplen);
    // Before the file, which a refusal must not empty.
    let capture = control.capture(&target, args.qp, snaplen, args.buffer)?;
    let mut sink = open_sink(args, &target, json)?;

    let (mut summary, limit) = (Summary::default(), args.count.unwrap_or(u64::MAX));
    let banner = format!("Capturing on {}.", target.name);
    let status = hold(
        || capture.stop(),
        &args.command,
        &banner,
        || copy(&capture, &target, limit, &mut *sink, &mut summary),
    )?;

    let Summary {
        captured,
        lost,
        device_removed,
    } = summary;
    if json {
        write_json(&mut io::stderr(), &summary)?;
    } else {
        let advice = if lost == 0 {
            ""
        } else {
            " (a larger --buffer or a --snaplen helps)"
        };
        let end = if device_removed {
            format!(" The {} was removed.", target.owner())
        } else {
            String::new()
        };
        eprintln!("{captured} captured, {lost} lost{advice}.{end}");
    }
    Ok(status.into())
}
