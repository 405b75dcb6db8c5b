// SPDX-License-Identifier: GPL-2.0

//! Each CPU's part in bulk transfers.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

use super::per_cpu::PerCpu;
use crate::{
    proto::scheduling::{Bulk, Cpus},
    sys::atomic::read_once,
};

pub(crate) struct BulkCpus {
    sent: PerCpu<Atomic<u64>>,
    helped: PerCpu<Atomic<u64>>,
}

fn load(transfers: &PerCpu<Atomic<u64>>, cpu: u32) -> Bulk {
    transfers
        .of(cpu)
        .map_or(Bulk::NONE, |it| Bulk(read_once(it)))
}

fn store(transfers: &PerCpu<Atomic<u64>>, cpu: u32, Bulk(transfer): Bulk) {
    if let Some(last) = transfers.of(cpu) {
        last.store(transfer, Relaxed);
    }
}

impl BulkCpus {
    pub(super) fn new() -> Result<Self> {
        let none = || Atomic::new(Bulk::NONE.0);
        Ok(Self {
            sent: PerCpu::new(none)?,
            helped: PerCpu::new(none)?,
        })
    }

    pub(super) fn note_sending(&self, cpu: u32, transfer: Bulk) {
        store(&self.sent, cpu, transfer);
    }
}

impl Cpus for BulkCpus {
    fn sent(&self, cpu: u32) -> Bulk {
        load(&self.sent, cpu)
    }

    fn helped(&self, cpu: u32) -> Bulk {
        load(&self.helped, cpu)
    }

    fn note_help(&self, cpu: u32, transfer: Bulk) {
        store(&self.helped, cpu, transfer);
    }
}
