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
        compat::{parameter, with_switch_type},
        crc::KernelCrc,
        notifier::{NetDevices, Notifier},
        verbs::LinkTypeRegistration,
    },
};

macro_rules! declare_module {
    ($switch:tt, $off:tt, $on:tt) => {
        module! {
            type: Softib,
            name: "softib",
            description: "Software InfiniBand and RoCEv2 devices",
            license: "GPL",
            alias: ["rdma-link-softib"],
            params: {
                force_tasklets: $switch {
                    default: $off,
                    description: "Run every task in its tasklet, never in the caller's context",
                },
                max_gids: u16 {
                    default: 1024,
                    description: "Entries in the GID table of each port, from 1 to 1024",
                },
                subnet_manager: $switch {
                    default: $on,
                    description: "Manage each InfiniBand subnet that has no other manager",
                },
            },
        }
    };
}
with_switch_type!(declare_module);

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
    let is_on = |switch| u8::from(parameter(switch)) != 0;
    let max_gids = parameter(&module_parameters::max_gids);
    if !(1..=1024).contains(&max_gids) {
        pr_err!("max_gids must be from 1 to 1024\n");
        return Err(EINVAL);
    }
    Ok(Settings {
        force_tasklets: is_on(&module_parameters::force_tasklets),
        max_gids,
        subnet_manager: is_on(&module_parameters::subnet_manager),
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
