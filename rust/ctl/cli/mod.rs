// SPDX-License-Identifier: GPL-2.0

//! The command line. The comments here are its `--help`.

mod diagnosis;
mod fabric;
mod layouts;
mod probes;
mod values;

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};

pub use self::{
    diagnosis::{CheckArgs, ReasonsArgs, WhyArgs},
    fabric::{FabricCommand, ShapeArgs, TunnelArgs},
    layouts::Layout,
    probes::{CaptureArgs, Fault, InjectArgs, TopArgs},
};
use crate::{new_link::LinkCommand, profiles::ProfileCommand};

/// Explains failed verbs, checks softib's set-up, builds its fabric, captures packets and injects faults
#[derive(Parser)]
#[command(
    name = "softibctl",
    version,
    after_help = "Examples:
  softibctl doctor
  softibctl list
  softibctl why
  softibctl check -- ./job
  softibctl fabric generate fat-tree | softibctl fabric load -
  softibctl fabric unplug leaf0/5
  softibctl fabric shape leaf0/3 --rate 100mbit --delay 5ms
  softibctl capture rxe0 -w trace.pcapng
  softibctl inject rxe0 drop --every 10 -- ib_write_bw -d rxe0 10.0.0.2"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print data as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the HCAs and their ports
    #[command(after_help = "Example:\n  softibctl list --json")]
    List,
    /// Print HCAs that arrive or leave, and ports that become active or go down
    ///
    /// It starts with the HCAs that are present, and runs until it is interrupted.
    #[command(after_help = "Example:\n  softibctl watch --json > events.jsonl &")]
    Watch,
    /// Add a device, which may have another adapter's limits
    #[command(
        subcommand,
        after_help = "Example:\n  softibctl link add rxe0 --netdev eth0 --like e810"
    )]
    Link(LinkCommand),
    /// List and show the profiles of other adapters, for --like
    #[command(subcommand, after_help = "Example:\n  softibctl profile show strict")]
    Profile(ProfileCommand),
    /// Build, show and change the InfiniBand fabric
    #[command(
        subcommand,
        after_help = "Examples:
  softibctl fabric generate ring --switches 5 > ring.net
  softibctl fabric load ring.net
  softibctl fabric show"
    )]
    Fabric(FabricCommand),
    /// Show and prompt the embedded subnet manager
    #[command(subcommand, after_help = "Example:\n  softibctl sm status")]
    Sm(SmCommand),
    /// Explain the recent failures of your programs, oldest first
    ///
    /// It needs nothing set up beforehand. Root sees those of all users and of the kernel.
    #[command(
        after_help = "Examples:\n  ./client || softibctl why\n  softibctl why rxe0 --all --json"
    )]
    Why(WhyArgs),
    /// Run a command, explain each failure as it happens, and report mistakes that go unpunished
    ///
    /// It exits with the command's status, or with 1 if that is 0 and there was a finding.
    #[command(after_help = "Examples:
  softibctl check -- ./job
  softibctl check --shake 7 --ignore receives_overlap -- mpirun -n 2 ./job
  sudo softibctl check --all --kernel")]
    Check(CheckArgs),
    /// List the reasons for which something can fail
    #[command(after_help = "Examples:\n  softibctl reasons\n  softibctl reasons 202")]
    Reasons(ReasonsArgs),
    /// Print a line for each packet of a device or a switch port, or write them as pcapng
    #[command(after_help = "Examples:
  softibctl capture rxe0 --qp 17 --count 20
  softibctl capture hca0 -w sweep.pcapng -- softibctl sm sweep
  softibctl capture leaf0/3
  softibctl capture rxe0 -w - | wireshark -k -i -")]
    Capture(CaptureArgs),
    /// Hold a fault rule while a command runs, or until interrupted
    ///
    /// It then prints how often the rule has fired, and exits with the command's status, or with 1 if
    /// that is 0 and the rule has never fired.
    #[command(after_help = "Examples:
  softibctl inject rxe0 drop --every 10 -- ib_write_bw -d rxe0 10.0.0.2
  softibctl inject rxe0 delay --time 50ms --received --probability 1% --seed 7
  softibctl inject rxe0 completion --status RETRY_EXC_ERR --nth 100 -- ./client
  softibctl inject hca0 port-down --time 2s --after 1000 -- ./client
  softibctl inject leaf0/3 corrupt --probability 1%
  softibctl inject rxe0 create-mr --nth 3 --errno ENOMEM -- ./server")]
    Inject(InjectArgs),
    /// Show live rates, retransmissions and NAKs by device and queue pair, or the load of the fabric's links
    #[command(
        after_help = "Examples:\n  softibctl top\n  softibctl top rxe0 --count 1 --json\n  softibctl top --fabric"
    )]
    Top(TopArgs),
    /// Add the links and the fabric that a configuration file lists
    ///
    /// Those that exist already stay. A line that fails is named, the others still apply, and the
    /// exit status is then 1.
    #[command(after_help = "Examples:
  softibctl restore
  softibctl restore --dry-run lab.conf")]
    Restore(RestoreArgs),
    /// Describe the devices to Podman, Docker and Kubernetes, as a CDI specification
    ///
    /// Each is then known as softib/rdma=NAME, and all of them as softib/rdma=all. Run it again
    /// after adding, deleting or moving a link.
    #[command(after_help = "Example:
  sudo softibctl cdi --output /var/run/cdi/softib.json
  podman run --network host --device softib/rdma=rxe0 IMAGE ibv_devinfo")]
    Cdi {
        /// Write it to this file, and not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check what usually goes wrong, and say how to cure it and which GID index to use
    ///
    /// It changes nothing, and looks at the network namespace that it runs in. The exit status is 1
    /// if it finds a problem.
    #[command(after_help = "Examples:\n  sudo softibctl doctor\n  softibctl doctor --json")]
    Doctor,
    /// Write the manual pages and shell completions, for "make install"
    #[command(hide = true)]
    WriteManual { folder: PathBuf },
}

#[derive(Args)]
pub struct RestoreArgs {
    /// Lines such as "link rxe0 type rxe netdev eth0", "link hca0 type softib" and
    /// "fabric FILE [hcas N] [hca NAME]... [slowdown N]", each of which may end in "like PROFILE"
    #[arg(default_value = "/etc/softib/softib.conf")]
    pub file: PathBuf,
    /// Wait this long for netdevs that are not there yet, such as 90s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub wait: Option<Duration>,
    /// Only check the file, and print what it asks for
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum SmCommand {
    /// Show who manages each subnet, the last sweep, and what has become of the SMPs
    #[command(after_help = "Example:\n  softibctl sm status --json")]
    Status,
    /// Sweep the fabric now, and wait until that is done
    #[command(after_help = "Example:\n  softibctl fabric unplug leaf0/3 && softibctl sm sweep")]
    Sweep,
}
