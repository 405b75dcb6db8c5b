// SPDX-License-Identifier: GPL-2.0

//! Software InfiniBand: RDMA devices that need no RDMA hardware.
//!
//! `Documentation/architecture.md` explains the three layers: [`proto`], `sys` and `driver`.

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

use kernel::{configfs::Subsystem, prelude::*, sync::Arc};

use crate::{
    driver::{
        exclusion::{self, Exclusion},
        fabric::{Native, Root},
        registry::{Registry, Settings},
        roce::Roce,
    },
    sys::{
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
    SUBNET_MANAGER: bool = true,
    "subnet_manager", "Manage each InfiniBand subnet that has no other manager"
}

/// The fields are dropped in this order, and initialised in the opposite one.
#[pin_data]
struct Softib {
    #[pin]
    _fabric: Subsystem<Root>,
    #[pin]
    _roce: LinkTypeRegistration<Roce>,
    #[pin]
    _netdevs: Notifier<NetDevices<Registry>>,
    #[pin]
    _exclusion: Exclusion,
}

fn settings() -> Result<Settings> {
    let max_gids = MAX_GIDS.get();
    if !(1..=1024).contains(&max_gids) {
        pr_err!("max_gids must be from 1 to 1024\n");
        return Err(EINVAL);
    }
    Ok(Settings {
        force_tasklets: FORCE_TASKLETS.get(),
        max_gids,
        subnet_manager: SUBNET_MANAGER.get(),
    })
}

impl kernel::InPlaceModule for Softib {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            KernelCrc::self_test()?;
            let registry = Registry::new(settings()?)?;
            Ok(try_pin_init!(Self {
                _exclusion <- exclusion::claim(module),
                _netdevs <- Notifier::register(NetDevices(registry.clone())),
                _roce <- LinkTypeRegistration::register(Roce::new(registry.clone())?),
                _fabric <- Root::register(Arc::pin_init(
                    LinkTypeRegistration::register(Native::new(registry)?),
                    GFP_KERNEL,
                )?),
            }))
        })
    }
}
