// SPDX-License-Identifier: GPL-2.0

//! Software InfiniBand: RDMA devices that need no RDMA hardware.
//!
//! `Documentation/architecture.md` explains the three layers: [`proto`], `sys` and `driver`.

// The `pin_init!` of Linux 6.18 recurses for each field.
#![recursion_limit = "512"]
// Only configfs builds and shows a fabric of more than one switch.
#![cfg_attr(not(CONFIG_CONFIGFS_FS), allow(dead_code, unused_imports))]
// A panic is a kernel `BUG()`.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod driver;
pub mod proto;
mod sys;

use core::ops::RangeInclusive;

use kernel::prelude::*;

use crate::{
    driver::{
        exclusion::{self, Exclusion},
        hca::{Registry, Settings},
        link_types::{Native, Roce},
        qp::Qp,
    },
    sys::{
        compat::pin_init_scope,
        crc::KernelCrc,
        notifier::{NetDevices, Notifier},
        parameter::module_parameter,
        verbs::LinkTypeRegistration,
    },
};

module! {
    type: Softib,
    name: "softib",
    description: "Software InfiniBand and RoCEv2 devices",
    license: "GPL",
    alias: ["rdma-link-softib"],
}

module_parameter! {
    FORCE_TASKLETS: bool = false,
    "force_tasklets", "Run every task in its tasklet, never in the caller's context"
}
module_parameter! {
    MAX_GIDS: u16 = 32,
    "max_gids", "Entries in the GID table of each RoCE port, from 1 to 1024"
}
module_parameter! {
    MAX_OBJECTS: u32 = 1 << 20,
    "max_objects", "Objects of each kind that a device can have, from 64 to 1048576"
}
module_parameter! {
    READ_LATE: bool = false,
    "read_late", "Read the send buffers of programs some time after the post, as an adapter may"
}
module_parameter! {
    SUBNET_MANAGER: bool = true,
    "subnet_manager", "Manage each InfiniBand subnet that has no other manager"
}

#[cfg(CONFIG_CONFIGFS_FS)]
use driver::configfs::{register as register_native, Registration as NativeRegistration};

/// Without configfs only the link type is registered, and its HCAs are all on the default switch.
#[cfg(not(CONFIG_CONFIGFS_FS))]
type NativeRegistration = LinkTypeRegistration<Native>;

#[cfg(not(CONFIG_CONFIGFS_FS))]
fn register_native(native: Native) -> Result<impl PinInit<NativeRegistration, Error>> {
    Ok(LinkTypeRegistration::register(native))
}

/// The fields are dropped in this order, and initialised in the opposite one.
#[pin_data]
struct Softib {
    #[pin]
    _fabric: NativeRegistration,
    #[pin]
    _roce: LinkTypeRegistration<Roce>,
    #[pin]
    _netdevs: Notifier<NetDevices<Registry<Qp>>>,
    #[pin]
    _exclusion: Exclusion,
}

fn within(name: &str, value: u32, range: RangeInclusive<u32>) -> Result<u32> {
    if !range.contains(&value) {
        pr_err!(
            "{} must be from {} to {}\n",
            name,
            range.start(),
            range.end()
        );
        return Err(EINVAL);
    }
    Ok(value)
}

fn settings() -> Result<Settings> {
    Ok(Settings {
        force_tasklets: FORCE_TASKLETS.get(),
        max_gids: within("max_gids", MAX_GIDS.get().into(), 1..=1024)? as u16,
        max_objects: within("max_objects", MAX_OBJECTS.get(), 64..=1 << 20)?,
        read_late: READ_LATE.get(),
        subnet_manager: SUBNET_MANAGER.get(),
    })
}

impl kernel::InPlaceModule for Softib {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        pin_init_scope(move || {
            KernelCrc::self_test(proto::wire::MAX_PACKET_LEN)?;
            let registry = Registry::new(settings()?)?;
            Ok(try_pin_init!(Self {
                _exclusion <- exclusion::claim(module),
                _netdevs <- Notifier::register(NetDevices(registry.clone())),
                _roce <- LinkTypeRegistration::register(Roce::new(registry.clone())?),
                _fabric <- register_native(Native::new(registry)?)?,
            }))
        })
    }
}
