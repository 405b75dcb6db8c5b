// SPDX-License-Identifier: GPL-2.0

//! The SMA's handling of SubnSet(PortInfo) (IBA 14.2.5.6).

use super::{lanes::EIGHT_VLS, sharing::Register, Fabric, Hosts, Nodes, Port, PortEvent, PortId};
use crate::proto::wire::{
    mad::{Attribute, Refused},
    subnet::port_info::{physical, state, *},
    Field, Lid,
};

/// The new value of a mask of enabled widths or speeds, or `None` if it is to stay as it is.
type Choice = Result<Option<u8>, Refused>;

impl<R: Register> Port<R> {
    /// Returns what `new` makes of LinkWidthEnabled and of the three masks of enabled speeds.
    ///
    /// Zero changes nothing, and unsupported bits are ignored. A mask with no supported bit is
    /// invalid, except in LinkSpeedExtEnabled2.
    fn choices(&self, new: &Attribute) -> [(Field<u8>, Choice); 4] {
        let choose = |wanted: u8, supported| match wanted & self.get(supported) {
            _ if wanted == UNCHANGED => Ok(None),
            0 => Err(Refused::InvalidValue),
            bits => Ok(Some(bits)),
        };
        let ([plain, extended, second], supported) = (SPEEDS_ENABLED, SPEEDS_SUPPORTED);
        let of_extended = match extended.get(new) {
            NO_EXTENDED_SPEED => Ok(Some(0)),
            ALL_EXTENDED_SPEEDS => Ok(Some(self.get(supported[1]))),
            wanted => choose(wanted, supported[1]),
        };
        // The extended speeds can all be disabled, since the plain ones remain.
        let of_second = choose(second.get(new), supported[2]).or(Ok(Some(0)));
        [
            (
                WIDTH_ENABLED,
                choose(WIDTH_ENABLED.get(new), WIDTH_SUPPORTED),
            ),
            (plain, choose(plain.get(new), supported[0])),
            (extended, of_extended),
            (second, of_second),
        ]
    }

    /// Returns whether the link's components in `new` are valid.
    ///
    /// An SM may take PortState from Init to Armed, from Armed to Active and from anywhere to Down.
    /// softib also accepts Armed or Active for a port that is in that state already.
    /// PortPhysicalState can be set only to Sleep, Polling or Disabled. NeighborMTU and
    /// OperationalVLs must be within MTUCap and VLCap.
    fn allows_link(&self, new: &Attribute) -> bool {
        let (old, wanted) = (self.get(STATE), STATE.get(new));
        let is_next = matches!(
            (old, wanted),
            (_, UNCHANGED | state::DOWN)
                | (state::INIT | state::ARMED, state::ARMED)
                | (state::ARMED | state::ACTIVE, state::ACTIVE)
        );
        let offers = self.choices(new).iter().all(|(_, choice)| choice.is_ok());
        is_next
            && offers
            && PHYSICAL_STATE.get(new) <= physical::DISABLED
            && DOWN_DEFAULT.get(new) <= physical::POLLING
            && NEIGHBOUR_MTU.get(new) <= self.get(MTU_CAP)
            && OPERATIONAL_VLS.get(new) <= EIGHT_VLS
    }

    /// Applies the link's components of `new`, and returns whether the link has to retrain. softib
    /// has no Sleep state, and takes it for Polling.
    fn set_link(&self, new: &Attribute) -> bool {
        for (enabled, choice) in self.choices(new) {
            if let Ok(Some(bits)) = choice {
                self.set(enabled, bits);
            }
        }
        for field in [NEIGHBOUR_MTU, DOWN_DEFAULT, OPERATIONAL_VLS] {
            if field.get(new) != UNCHANGED {
                self.set(field, field.get(new));
            }
        }
        for field in [
            VL_HIGH_LIMIT,
            VL_STALL_COUNT,
            HEAD_OF_QUEUE_LIFE,
            ERROR_THRESHOLDS,
        ] {
            self.set(field, field.get(new));
        }
        match (PHYSICAL_STATE.get(new), STATE.get(new)) {
            (physical::SLEEP, _) => self.set(PHYSICAL_STATE, physical::POLLING),
            (physical @ (physical::POLLING | physical::DISABLED), _) => {
                self.set(PHYSICAL_STATE, physical)
            }
            (_, state::DOWN) => {}
            (_, UNCHANGED) => return false,
            (_, next) => {
                self.set(STATE, next);
                return false;
            }
        }
        true
    }

    /// Applies the components of `new` that only an end port has, and returns the events for its
    /// host. A Set can clear a violation counter, but not give it another value.
    fn set_addresses(&self, new: &Attribute) -> [Option<PortEvent>; 4] {
        self.edit(|info| {
            M_KEY.copy(new, info);
            M_KEY_PROTECTION.copy(new, info);
            M_KEY_LEASE.copy(new, info);
            SUBNET_TIMEOUT.copy(new, info);
            for counter in [M_KEY_VIOLATIONS, PKEY_VIOLATIONS, QKEY_VIOLATIONS] {
                if counter.get(new) == 0 {
                    counter.set(info, 0);
                }
            }
            [
                GID_PREFIX.copy(new, info).then_some(PortEvent::Gid),
                (LID.copy(new, info) | LMC.copy(new, info)).then_some(PortEvent::Lid),
                (SM_LID.copy(new, info) | SM_SL.copy(new, info)).then_some(PortEvent::Manager),
                CLIENT_REREGISTER.get(new).then_some(PortEvent::Reregister),
            ]
        })
    }
}

impl<N: Nodes> Fabric<N> {
    /// Applies a SubnSet(PortInfo) in full or, if any component is invalid, not at all. LID and
    /// MasterSMLID must be below the multicast range.
    pub(super) fn control_port(
        &mut self,
        id: PortId,
        new: &Attribute,
        hosts: &mut impl Hosts,
    ) -> Result<(), Refused> {
        let node = self.nodes.get(id.node).ok_or(Refused::InvalidValue)?;
        let (has_address, has_link) = (node.end_port(id.number) == id.number, id.number != 0);
        let port = node.port(id.number).ok_or(Refused::InvalidValue)?;
        let allows_addresses = LID.get(new).max(SM_LID.get(new)) < Lid::FIRST_MULTICAST;
        if (has_address && !allows_addresses) || (has_link && !port.allows_link(new)) {
            return Err(Refused::InvalidValue);
        }
        let was_active = port.get(STATE) == state::ACTIVE;
        let events = if has_address {
            port.set_addresses(new)
        } else {
            for field in [INBOUND_ENFORCEMENT, OUTBOUND_ENFORCEMENT] {
                port.set(field, field.get(new));
            }
            [None; 4]
        };
        let retrains = has_link && port.set_link(new);
        let activated =
            (!was_active && port.get(STATE) == state::ACTIVE).then_some(PortEvent::Active);
        self.report(id, events.into_iter().flatten().chain(activated), hosts);
        if retrains {
            self.retrain(id, hosts);
        }
        Ok(())
    }
}
