// SPDX-License-Identifier: GPL-2.0

//! The native InfiniBand link: a fabric of switches and cables, with its embedded SM and its tunnels
//! to other kernels.

mod cable;
mod catalog;
mod credits;
mod fittings;
mod forward;
mod listener;
mod losses;
mod manager;
mod memory;
mod name;
mod port_tap;
mod ports;
mod route;
mod status;
mod subnet;
mod survey;
mod train;
mod tunnel;

pub(crate) use catalog::Maker;
pub(crate) use name::Name;
pub(crate) use port_tap::{PortPacket, PortTap};
pub(crate) use ports::{FabricPorts, MAX_HCA_PORTS};
pub(crate) use route::FabricRoute;
pub(crate) use subnet::{Node, Port, Subnet};
pub(crate) use tunnel::TunnelSettings;
