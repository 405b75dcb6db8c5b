// SPDX-License-Identifier: GPL-2.0

//! Linux 7.3, whose `kernel` crate has nearly all of these items itself.

pub(crate) use kernel::{
    configfs_attrs,
    error::code::{
        EADDRINUSE, EAFNOSUPPORT, ENAMETOOLONG, ENETUNREACH, ENOBUFS, ENOTCONN, EOPNOTSUPP,
        EPROTONOSUPPORT,
    },
    interrupt::local_interrupt_disable,
    new_spinlock_irq,
    sync::{
        poll::PollCondVarBox,
        rcu::{rcu_barrier, synchronize_rcu},
        SpinLockIrq,
    },
};
use kernel::{
    device::Device,
    faux,
    prelude::*,
    sync::{atomic::Full, barrier},
};
pub(in crate::sys) use pin_init::raw_try_init;

use crate::sys::bindings;

/// The type of the limits in `ib_device_attr`.
pub(in crate::sys) type DeviceLimit = u32;

pub(in crate::sys) const HRTIMER_NORESTART: bindings::hrtimer_restart =
    bindings::hrtimer_restart::HRTIMER_NORESTART;

pub(in crate::sys) const fn this_module() -> &'static ThisModule {
    kernel::module::this_module::<crate::LocalModule>()
}

pub(crate) fn smp_mb() {
    barrier::smp_mb(Full);
}

pub(crate) fn faux_device(registration: &faux::Registration) -> &Device {
    let device: &faux::Device<_> = registration.as_ref();
    device.as_ref()
}

/// The data of the module's one configfs subsystem.
pub(crate) struct SubsystemData<T>(T);

impl<T> SubsystemData<T> {
    pub(crate) fn new(data: T) -> Result<Self> {
        Ok(Self(data))
    }

    pub(crate) fn get(&self) -> &T {
        &self.0
    }
}
