// SPDX-License-Identifier: GPL-2.0

//! The arguments of `fabric generate`. The comments here are its `--help`.

use clap::{value_parser, Subcommand};

#[derive(Subcommand)]
pub enum Layout {
    /// Leaf switches with adapters, each cabled to every spine switch
    ///
    /// With --pods it has three levels: each pod is such a tree, and core switches join their spines.
    #[command(after_help = "Examples:
  softibctl fabric generate fat-tree --pods 4
  softibctl fabric generate fat-tree --leaves 64 --spines 32 --adapters-per-switch 32")]
    FatTree {
        /// Leaf switches, in each pod
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..))]
        leaves: u8,
        /// Spine switches, in each pod
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..))]
        spines: u8,
        /// Adapters on each leaf
        #[arg(long, value_name = "N", default_value_t = 2)]
        adapters_per_switch: u8,
        /// Make three levels, with this many pods
        #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
        pods: Option<u8>,
        /// Core switches, a multiple of the spines [default: leaves times spines]
        #[arg(long, value_name = "N", requires = "pods", value_parser = value_parser!(u16).range(1..))]
        cores: Option<u16>,
    },
    /// Groups of switches that are all cabled to each other, with cables between any two groups
    #[command(after_help = "Example:
  softibctl fabric generate dragonfly --groups 9 --switches-per-group 4 --adapters-per-switch 2")]
    Dragonfly {
        /// Groups
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(2..))]
        groups: u16,
        /// Switches in each group
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..))]
        switches_per_group: u8,
        /// Cables between any two groups
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
        global_cables: u8,
        /// Adapters on each switch
        #[arg(long, value_name = "N", default_value_t = 1)]
        adapters_per_switch: u8,
    },
    /// A GPU cluster, in which the Nth adapters of a unit's hosts share a leaf switch
    #[command(
        alias = "rail-optimized",
        after_help = "Example:
  softibctl fabric generate rail-optimised --units 4 --hosts-per-unit 32 --rails 8 --spines 16"
    )]
    RailOptimised {
        /// Units of hosts, each with a leaf switch for every rail
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..))]
        units: u8,
        /// Hosts in each unit
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..))]
        hosts_per_unit: u8,
        /// Adapters in each host
        #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(1..))]
        rails: u8,
        /// Spine switches, each cabled to every leaf; with 0, each leaf is a subnet of its own
        #[arg(long, value_name = "N", default_value_t = 2)]
        spines: u8,
    },
    /// Switches in a circle
    #[command(after_help = "Example:\n  softibctl fabric generate ring --switches 6")]
    Ring {
        /// Switches
        #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(2..))]
        switches: u16,
        /// Adapters on each switch
        #[arg(long, value_name = "N", default_value_t = 1)]
        adapters_per_switch: u8,
    },
    /// Switches in a grid whose edges wrap around
    #[command(
        after_help = "Example:\n  softibctl fabric generate torus 4x4x2 --adapters-per-switch 2"
    )]
    Torus {
        /// Switches in each dimension, such as 4x4x2
        #[arg(default_value = "3x3", value_delimiter = 'x', num_args = 1, value_parser = value_parser!(u16).range(2..))]
        size: Vec<u16>,
        /// Adapters on each switch
        #[arg(long, value_name = "N", default_value_t = 1)]
        adapters_per_switch: u8,
    },
}
