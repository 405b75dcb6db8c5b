// SPDX-License-Identifier: GPL-2.0

//! The status of the subnet managers, for `SOFTIB_IOCTL_SM_STATUS`.

use kernel::prelude::*;

use super::{subnet::State, Subnet};
use crate::{
    proto::{
        fabric::{MadCounts, PortId},
        sm::{ManagedSubnet, Sweep},
        wire::subnet::port_info::{LID, SM_LID},
    },
    sys::{plain::flag, uapi},
};

/// The embedded SM's status, as its worker has last published it.
#[derive(Default)]
pub(super) struct Status {
    pub(super) is_running: bool,
    pub(super) smps: MadCounts,
    pub(super) sweep: Sweep,
    pub(super) subnets: KVVec<ManagedSubnet>,
}

impl State {
    fn describe_manager(&self, id: PortId, kind: u32) -> Option<uapi::ManagerInfo> {
        let port = self.fabric.port(id)?;
        Some(uapi::ManagerInfo {
            port_guid: port.guid().to_be(),
            kind,
            hca: self.hosts.0.get(&id.node.0)?.id(),
            port: id.number.into(),
            lid: port.get(LID).0.into(),
            switches: 0,
            adapter_ports: 0,
        })
    }
}

fn describe_account(account: MadCounts) -> uapi::AccountInfo {
    uapi::AccountInfo {
        sent: account.sent,
        answered: account.answered,
        timed_out: account.timed_out,
        failed: account.failed,
        outstanding: account.outstanding,
        on_the_wire: account.on_the_wire,
    }
}

impl Subnet {
    /// Fills in the output fields of `into`, except for `count`. Returns the embedded and the
    /// outside SMs.
    pub(crate) fn describe_management(
        &self,
        into: &mut uapi::SmStatus,
    ) -> Result<KVVec<uapi::ManagerInfo>> {
        // The mailbox is read before the status, because the worker sets `is_running` before it
        // takes the changes.
        let has_changes = self
            .lock()
            .fabric
            .mailbox
            .as_ref()
            .map(|mailbox| mailbox.changes.is_some());
        let status = self.management.status.lock();
        let sweep = status.sweep;
        let is_busy = has_changes == Some(true) || status.is_running;
        let flags = flag(has_changes.is_some(), uapi::SM_ENABLED)
            | flag(is_busy, uapi::SM_BUSY)
            | flag(sweep.number != 0 && !sweep.is_complete, uapi::SM_INCOMPLETE);
        into.flags = flags.into();
        into.sweeps = sweep.number;
        into.last_sweep_ns = sweep.end.0.saturating_sub(sweep.start.0);
        into.last_sweep_end_ns = sweep.end.0;
        into.smps = describe_account(status.smps);
        into.traps = describe_account(self.lock().fabric.trap_account());

        let mut managers = KVVec::new();
        for subnet in &status.subnets {
            let kind = match subnet.is_standby {
                true => uapi::MANAGER_EMBEDDED_STANDBY,
                false => uapi::MANAGER_EMBEDDED,
            };
            let described = self.lock().describe_manager(subnet.sm_port, kind);
            if let Some(mut manager) = described {
                manager.switches = subnet.switches as u32;
                manager.adapter_ports = subnet.adapter_ports as u32;
                managers.push(manager, GFP_KERNEL)?;
            }
        }
        let mut last = None;
        loop {
            let state = self.lock();
            let Some((id, port)) = state.next_port(last) else {
                return Ok(managers);
            };
            let is_master = port.get(LID).is_unicast() && port.get(SM_LID) == port.get(LID);
            let kind = if is_master {
                uapi::MANAGER_MASTER
            } else {
                uapi::MANAGER_STANDBY
            };
            let outside = state
                .describe_manager(id, kind)
                .filter(|_| port.has_manager());
            drop(state);
            managers.extend_from_slice(outside.as_slice(), GFP_KERNEL)?;
            last = Some(id);
        }
    }
}
