// SPDX-License-Identifier: GPL-2.0

//! `fabric` and its commands.

use std::io::{self, Write};

use anyhow::{ensure, Result};
use serde::Serialize;
use softib::proto::fabric::Shape;
use softibctl::{
    netfile,
    topology::{generate, serialize_shape, view, PortName, Topology},
};

use crate::{
    cli::{FabricCommand, Layout, ShapeArgs},
    control::Control,
    fabric::Fabric,
    top, tunnel, write_json,
};

type Format = fn(&Topology, &mut dyn Write) -> io::Result<()>;

fn generate(layout: &Layout) -> Result<Topology> {
    match *layout {
        Layout::FatTree {
            leaves,
            spines,
            adapters_per_switch,
            pods,
            cores,
        } => match pods {
            None => generate::fat_tree(leaves, spines, adapters_per_switch),
            Some(pods) => {
                generate::three_level_fat_tree(pods, leaves, spines, cores, adapters_per_switch)
            }
        },
        Layout::Dragonfly {
            groups,
            switches_per_group,
            global_cables,
            adapters_per_switch,
        } => generate::dragonfly(
            groups,
            switches_per_group,
            global_cables,
            adapters_per_switch,
        ),
        Layout::RailOptimised {
            units,
            hosts_per_unit,
            rails,
            spines,
        } => generate::rail_optimised(units, hosts_per_unit, rails, spines),
        Layout::Ring {
            switches,
            adapters_per_switch,
        } => generate::torus(&[switches], adapters_per_switch),
        Layout::Torus {
            ref size,
            adapters_per_switch,
        } => generate::torus(size, adapters_per_switch),
    }
}

fn shape(args: &ShapeArgs, json: bool, out: &mut impl Write) -> Result<()> {
    #[derive(Serialize)]
    struct Report<'a> {
        port: &'a PortName,
        #[serde(flatten, serialize_with = "serialize_shape")]
        shape: Shape,
    }

    let port = &args.port;
    let shape = Fabric::open()?.reshape(port, |old| match args.plain {
        true => Shape::default(),
        false => Shape {
            rate: args.rate.unwrap_or(old.rate),
            delay_ns: args.delay.unwrap_or(old.delay_ns),
        },
    })?;
    if json {
        write_json(out, &Report { port, shape })?;
    } else if !args.plain && args.rate.or(args.delay).is_none() {
        match shape.is_plain() {
            true => writeln!(out, "plain")?,
            false => writeln!(out, "{shape}")?,
        }
    }
    Ok(())
}

pub fn run(command: FabricCommand, json: bool, out: &mut impl Write) -> Result<()> {
    let (topology, write): (_, Format) = match command {
        FabricCommand::Load {
            file,
            hosts,
            slowdown,
            like,
        } => {
            let topology = netfile::read(&file, &hosts, slowdown.slowdown)?;
            Fabric::open()?.load(&topology, like.profile().as_ref())?;
            return match json {
                true => write_json(out, &topology.census()),
                false => Ok(writeln!(out, "Loaded {}.", topology.census())?),
            };
        }
        FabricCommand::Clear => return Fabric::open()?.clear(),
        FabricCommand::Unplug { port } => return Fabric::open()?.plug(&port, false),
        FabricCommand::Plug { port } => return Fabric::open()?.plug(&port, true),
        FabricCommand::Shape(args) => return shape(&args, json, out),
        FabricCommand::Tunnel(args) => return tunnel::run(&args, json, out),
        FabricCommand::Generate {
            layout,
            spare_ports,
        } => {
            let mut topology = generate(&layout)?;
            topology.add_spare_ports(spare_ports)?;
            (topology, netfile::write)
        }
        FabricCommand::Dump => (Fabric::open()?.survey()?, netfile::write_with_roles),
        FabricCommand::Show {
            load: true,
            interval,
            ..
        } => {
            ensure!(!json, "--dot and --json are two formats: give one");
            Control::require()?;
            let topology = Fabric::open()?.survey()?;
            let usages = top::links::measure(interval)?;
            return Ok(view::write_dot_with_usage(&topology, &usages, out)?);
        }
        FabricCommand::Show {
            file,
            hosts,
            slowdown,
            dot,
            ..
        } => {
            let topology = match file {
                Some(file) => netfile::read(&file, &hosts, slowdown.slowdown)?,
                None => Fabric::open()?.survey()?,
            };
            match dot {
                true => (topology, view::write_dot),
                false => (topology, view::write_text),
            }
        }
    };
    match json {
        true => write_json(out, &topology),
        false => Ok(write(&topology, out)?),
    }
}
