// SPDX-License-Identifier: GPL-2.0

//! The arguments of `fabric`. The comments here are its `--help`.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use clap::{value_parser, Args, Subcommand};
use softibctl::{netfile::Hosts, topology::PortName, units};

use super::{values, Layout};
use crate::{profiles::Like, tunnel::Peer};

#[derive(Subcommand)]
pub enum FabricCommand {
    /// Build a fabric from a file: all of it, or nothing
    #[command(after_help = "Examples:
  ibnetdiscover > cluster.net
  softibctl fabric load cluster.net --hcas 4
  softibctl fabric load cluster.net --hca node07 --hca 'node09 mlx5_1'
  softibctl fabric load cluster.net --slowdown 1000")]
    Load {
        /// The output of ibnetdiscover or a net file of ibsim, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        hosts: Hosts,
        #[command(flatten)]
        slowdown: Slowdown,
        #[command(flatten)]
        like: Like,
    },
    /// Print a file that describes a fabric of a regular shape
    #[command(after_help = "Example:\n  softibctl fabric generate torus 4x4 > torus.net")]
    Generate {
        #[command(subcommand)]
        layout: Layout,
        /// Give each switch N more ports, such as for tunnels
        #[arg(long, value_name = "N", default_value_t = 0, global = true)]
        spare_ports: u8,
    },
    /// Show the nodes and cables of the fabric, or of a file
    #[command(after_help = "Examples:
  softibctl fabric show --dot | dot -Tsvg > fabric.svg
  softibctl fabric show --dot --load | dot -Tsvg > load.svg")]
    Show {
        /// Show what loading this file would build
        file: Option<PathBuf>,
        #[command(flatten)]
        hosts: Hosts,
        #[command(flatten)]
        slowdown: Slowdown,
        /// Print a Graphviz graph
        #[arg(long, conflicts_with = "json")]
        dot: bool,
        /// Watch the links for a while, and colour them by their load
        #[arg(long, requires = "dot", conflicts_with_all = ["file", "json", "hcas", "hca", "slowdown"])]
        load: bool,
        /// How long to watch
        #[arg(long, value_name = "DURATION", default_value = "1s", requires = "load", value_parser = values::duration)]
        interval: Duration,
    },
    /// Print the fabric as a file that loads again
    #[command(after_help = "Example:\n  softibctl fabric dump > saved.net")]
    Dump,
    /// Remove all tunnels, and all nodes but those of "rdma link add"
    #[command(after_help = "Example:\n  softibctl fabric clear && rmmod softib")]
    Clear,
    /// Pull a cable
    #[command(after_help = "Example:\n  softibctl fabric unplug hca0/1")]
    Unplug {
        /// Either end of the cable
        #[arg(value_name = "NODE/PORT")]
        port: PortName,
    },
    /// Restore a cable
    #[command(after_help = "Example:\n  softibctl fabric plug hca0/1")]
    Plug {
        /// Either end of the cable
        #[arg(value_name = "NODE/PORT")]
        port: PortName,
    },
    /// Give a cable a rate and a delay, or show those
    ///
    /// What is not given stays as it is. A cable gets the shape in both directions, and a tunnel for
    /// what this end sends.
    #[command(after_help = "Examples:
  softibctl fabric shape leaf0/3 --rate 100mbit --delay 5ms
  softibctl fabric shape leaf0/3
  softibctl fabric shape leaf0/3 --plain")]
    Shape(ShapeArgs),
    /// Carry a cable over UDP to another machine, or show such tunnels
    ///
    /// Run it on both machines. Without a token it makes one, and prints the command for the other
    /// machine. Nothing is encrypted, so an untrusted network needs WireGuard or the like.
    #[command(after_help = "Examples:
  softibctl fabric tunnel default/64 --to 192.0.2.2
  softibctl fabric tunnel spine0/4 --to '[2001:db8::2]:5000' --token-file /etc/softib/token
  softibctl fabric tunnel
  softibctl fabric tunnel default/64 --remove")]
    Tunnel(TunnelArgs),
}

#[derive(Args)]
pub struct Slowdown {
    /// Have each cable without a rate= carry its width and speed divided by N
    #[arg(long, value_name = "N", requires = "file")]
    pub slowdown: Option<NonZeroU32>,
}

#[derive(Args)]
pub struct ShapeArgs {
    /// Either end of the cable
    #[arg(value_name = "NODE/PORT")]
    pub port: PortName,
    /// What it carries in each direction, in the units of tc, such as 100mbit; or "none"
    #[arg(long, value_parser = values::cable_rate)]
    pub rate: Option<u64>,
    /// The time from one end to the other, such as 5ms; or 0
    #[arg(long, value_name = "TIME", value_parser = units::delay)]
    pub delay: Option<u64>,
    /// Take the rate and the delay away
    #[arg(long, conflicts_with_all = ["rate", "delay"])]
    pub plain: bool,
}

#[derive(Args)]
pub struct TunnelArgs {
    /// The port on this machine
    #[arg(value_name = "NODE/PORT")]
    pub end: Option<PortName>,
    /// The other machine's address or name, and its UDP port [default port: 14791]
    #[arg(long, value_name = "ADDRESS[:PORT]", requires = "end")]
    pub to: Option<Peer>,
    /// This machine's UDP port [default: the other machine's]
    #[arg(long, value_name = "N", requires = "to", value_parser = value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// What both ends must know: 8 to 32 printable ASCII characters, without spaces [default: a new one]
    #[arg(long, value_name = "WORD", requires = "to", allow_hyphen_values = true)]
    pub token: Option<String>,
    /// Read the token from this file, or with - from standard input, so that ps does not show it
    #[arg(long, value_name = "FILE", requires = "to", conflicts_with = "token")]
    pub token_file: Option<PathBuf>,
    /// Take the place of the port's cable. An HCA leaves the default switch without this
    #[arg(long, requires = "to")]
    pub replace: bool,
    /// Remove the tunnel
    #[arg(long, requires = "end", conflicts_with_all = ["to", "port", "token", "token_file", "replace"])]
    pub remove: bool,
}
