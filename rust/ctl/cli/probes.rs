// SPDX-License-Identifier: GPL-2.0

//! The arguments of `capture`, `inject` and `top`. The comments here are their `--help`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{value_parser, Args, ValueEnum};
use softib::proto::inject::{Kind, Opcodes};

use super::values;

#[derive(Args)]
pub struct CaptureArgs {
    /// The device, such as rxe0, or a switch port, such as leaf0/3
    #[arg(value_name = "DEV|SWITCH/PORT")]
    pub device: String,
    /// Write pcapng to this file, or with - to standard output
    #[arg(short, long, value_name = "FILE")]
    pub write: Option<PathBuf>,
    /// Only packets that leave or reach this queue pair of the device; on a switch port, those sent to it
    #[arg(long, value_name = "N", value_parser = values::qp)]
    pub qp: Option<u32>,
    /// Stop after so many packets
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Keep only so many bytes of each frame in the file; 0 keeps all
    #[arg(short, long, value_name = "BYTES", default_value_t = 0)]
    pub snaplen: u32,
    /// Room for packets that have not been read yet, from 64KiB to 256MiB
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = values::buffer_size)]
    pub buffer: u32,
    /// Capture only while this runs, and exit with its status
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Fault {
    /// Lose the packet
    Drop = Kind::Drop as isize,
    /// Have the packet come twice
    Duplicate = Kind::Duplicate as isize,
    /// Hold the packet for --time
    Delay = Kind::Delay as isize,
    /// Hold the packet until the next one of its queue pair has passed
    Reorder = Kind::Reorder as isize,
    /// Flip a bit, so that the receiver counts an ICRC error, or at a switch port a symbol error
    Corrupt = Kind::Corrupt as isize,
    /// Answer an RC request packet that arrives with an RNR NAK
    RnrNak = Kind::RnrNak as isize,
    /// Answer it with a remote access error
    RemoteAccess = Kind::RemoteAccess as isize,
    /// Answer it with a remote operation error
    RemoteOperation = Kind::RemoteOperation as isize,
    /// Answer it with an invalid request error
    InvalidRequest = Kind::InvalidRequest as isize,
    /// End a send request, or with --received a receive, with --status
    Completion = Kind::Completion as isize,
    /// Fail the packet's queue pair; at once if only --qp selects
    QpFatal = Kind::QpFatal as isize,
    /// Overflow that queue pair's completion queue; likewise
    CqOverrun = Kind::CqOverrun as isize,
    /// Take --port or the switch port down for --time; at once if nothing selects
    PortDown = Kind::PortDown as isize,
    /// Fail the whole device; likewise
    DeviceFatal = Kind::DeviceFatal as isize,
    /// Fail the creation of a queue pair with --errno
    CreateQp = Kind::CreateQp as isize,
    /// The same for a completion queue
    CreateCq = Kind::CreateCq as isize,
    /// The same for a memory region
    CreateMr = Kind::CreateRegion as isize,
    /// Fail the send of an SMP at once
    SmpSend = Kind::SmpSend as isize,
    /// Lose the reply to an SMP
    SmpReply = Kind::SmpReply as isize,
}

#[derive(Args)]
pub struct InjectArgs {
    /// The device, such as rxe0, or a switch port, such as leaf0/3
    #[arg(value_name = "DEV|SWITCH/PORT")]
    pub device: String,
    /// What goes wrong
    #[arg(ignore_case = true)]
    pub fault: Fault,
    /// For what arrives at the device or port, and not for what leaves it
    #[arg(long)]
    pub received: bool,
    /// How long delay holds a packet, or reorder at most [default: 10ms], or how long the port is
    /// down [default: until the rule ends]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub time: Option<Duration>,
    /// The status of completion, such as RETRY_EXC_ERR or 12 [default: GENERAL_ERR]
    #[arg(long, value_parser = values::status)]
    pub status: Option<u32>,
    /// The error of a creation, such as EINVAL or 22 [default: ENOMEM]
    #[arg(long, value_parser = values::errno)]
    pub errno: Option<u32>,
    /// The port of port-down [default: 1]
    #[arg(long, value_name = "N")]
    pub port: Option<u32>,
    /// Succeed even if the rule never fires
    #[arg(long)]
    pub allow_unfired: bool,
    /// Run this while the rule holds
    #[arg(last = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub selectors: Selectors,
}

#[derive(Args)]
#[command(next_help_heading = "Selectors")]
pub struct Selectors {
    /// Only this queue pair of the device; on a switch port, the packets sent to it
    #[arg(long, value_name = "N", value_parser = values::qp)]
    pub qp: Option<u32>,
    /// Only the queue pairs and creations of the command, and of the processes that it starts
    #[arg(long, requires = "command")]
    pub own: bool,
    /// Only these opcodes: send, write, read, atomic, ack, names such as write-first, or numbers
    #[arg(long, value_name = "A,B", value_parser = values::opcodes)]
    pub opcode: Option<Opcodes>,
    /// Let so many pass first
    #[arg(long, value_name = "N")]
    pub after: Option<u64>,
    /// Then fire on each Nth
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub every: Option<u64>,
    /// Fire by chance, such as 0.01 or 1%
    #[arg(long, value_name = "P", value_parser = values::probability)]
    pub probability: Option<u32>,
    /// What the chance depends on: the same seed and traffic give the same faults [default: 0]
    #[arg(long, value_name = "N", requires = "probability")]
    pub seed: Option<u64>,
    /// Fire at most so often [default: no limit, but once for a fault of an object without --every or
    /// --probability]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Fire only on the Nth, from 1
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..),
          conflicts_with_all = ["after", "every", "probability", "count"])]
    pub nth: Option<u64>,
}

#[derive(Args)]
pub struct TopArgs {
    /// Only this device
    #[arg(value_name = "DEV")]
    pub device: Option<String>,
    /// The time between two views
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::duration)]
    pub interval: Duration,
    /// Stop after so many views
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Show the N busiest queue pairs of each device; JSON has them all
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub qps: usize,
    /// Show the fabric's busiest and most blocked links instead
    #[arg(long, conflicts_with_all = ["device", "qps"])]
    pub fabric: bool,
    /// Show N links of each kind; JSON has them all
    #[arg(long, value_name = "N", default_value_t = 10, requires = "fabric", conflicts_with_all = ["device", "qps"])]
    pub links: usize,
}
