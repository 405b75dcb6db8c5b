// SPDX-License-Identifier: GPL-2.0

//! A port: its addresses, its state and its counters.

use super::PortId;
use crate::proto::{
    time::Instant,
    transport::Mtu,
    wire::{
        mad::Attribute,
        performance::{PortCounters, Tally},
        subnet::port_info::{capability, physical, state, *},
        Field, Gid, Lid, Scalar, DEFAULT_PKEY,
    },
};

/// Entries in a port's P_Key table.
pub const PKEYS: usize = 32;

/// 1X and 4X.
const WIDTHS: u8 = 0b11;
/// SDR, DDR and QDR. A link reports a rate, but is as fast as the CPU.
const SPEEDS: u8 = 0b111;
/// The code for lane 0 alone.
pub(super) const ONE_LANE: u8 = 1;
/// About 270 ms, as 4.096 µs × 2^16.
const AGENT_DELAY: u8 = 16;

/// The capabilities of the port itself, which its software cannot change.
pub(super) const OWN_CAPABILITIES: u32 = capability::TRAPS
    | capability::SYSTEM_GUID
    | capability::CAPABILITY_NOTICE
    | capability::CLIENT_REREGISTRATION
    | capability::LOCAL_CHANGES_NOTICE;

/// A port.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its standard counters.
    pub counters: PortCounters,
    /// Its state, in the form of the PortInfo attribute.
    pub(super) info: Attribute,
    pub(super) pkeys: [u16; PKEYS],
    pub(super) guid: u64,
    pub(super) peer: Option<PortId>,
    /// Both ends of a cable agree on this.
    pub(super) plugged: bool,
    /// When the M_Key stops protecting it, unless its manager is heard from.
    pub(super) lease_end: Instant,
    /// The embedded subnet manager answers at its address.
    pub(super) is_seat: bool,
    /// How many fault rules keep its link down.
    pub(super) outages: u8,
}

/// A lease that has not begun to run out.
pub(super) const NO_LEASE: Instant = Instant(u64::MAX);

// One more byte would double what the slab allocator takes for a stub's port.
const _: () = assert!(size_of::<Port>() <= 256);

impl Port {
    pub(super) fn new() -> Self {
        Self {
            counters: PortCounters::default(),
            info: [0; 64],
            pkeys: [0; PKEYS],
            guid: 0,
            peer: None,
            plugged: true,
            lease_end: NO_LEASE,
            is_seat: false,
            outages: 0,
        }
    }

    /// A field of its PortInfo.
    #[inline]
    pub fn get<T: Scalar>(&self, field: Field<T>) -> T {
        field.get(&self.info)
    }

    /// Its P_Key table.
    pub fn pkeys(&self) -> &[u16; PKEYS] {
        &self.pkeys
    }

    /// Its GUID.
    pub fn guid(&self) -> u64 {
        self.guid
    }

    /// Whether its software runs a subnet manager.
    pub fn has_manager(&self) -> bool {
        self.get(CAPABILITIES) & capability::IS_SM != 0
    }

    /// Its only GID.
    pub fn gid(&self) -> Gid {
        self.gid_under(self.get(GID_PREFIX))
    }

    /// The other end of its cable.
    pub fn peer(&self) -> Option<PortId> {
        self.peer
    }

    /// Whether its cable, if it has one, has not been pulled.
    pub fn is_plugged(&self) -> bool {
        self.plugged
    }

    /// Counts a packet whose P_Key was wrong.
    pub fn count_pkey_violation(&mut self) {
        self.increment(PKEY_VIOLATIONS);
        self.counters.add(Tally::ReceiveConstraints, 1);
    }

    /// Counts a packet whose ICRC was wrong.
    pub fn count_corruption(&mut self) {
        self.counters.add(Tally::ReceiveErrors, 1);
    }

    /// Counts a datagram whose Q_Key was wrong.
    pub fn count_qkey_violation(&mut self) {
        self.increment(QKEY_VIOLATIONS);
    }

    #[inline]
    pub(super) fn set<T: Scalar>(&mut self, field: Field<T>, value: T) {
        field.set(&mut self.info, value);
    }

    pub(super) fn increment(&mut self, field: Field<u16>) {
        self.set(field, self.get(field).saturating_add(1));
    }

    /// The bits by which `lid` differs from the base LID, if it is one of the port's.
    #[inline]
    pub(super) fn path_bits(&self, lid: Lid) -> Option<u8> {
        let base = !(u16::MAX << self.get(LMC));
        (lid.is_unicast() && (lid.0 ^ self.get(LID).0) & !base == 0).then_some((lid.0 & base) as u8)
    }

    /// A port answers to the default prefix as well as to its subnet's.
    pub(super) fn has_gid(&self, gid: Gid) -> bool {
        gid == self.gid() || gid == self.gid_under(DEFAULT_PREFIX)
    }

    /// Returns to the state after power-on. Only a port that `has_address` has a manager and keys.
    pub(super) fn reset(&mut self, has_address: bool) {
        *self = Self {
            guid: self.guid,
            peer: self.peer,
            plugged: self.plugged,
            ..Self::new()
        };
        for (field, value) in [
            (STATE, state::DOWN),
            (PHYSICAL_STATE, physical::POLLING),
            (DOWN_DEFAULT, physical::POLLING),
            (WIDTH_SUPPORTED, WIDTHS),
            (WIDTH_ENABLED, WIDTHS),
            (SPEED_SUPPORTED, SPEEDS),
            (SPEED_ENABLED, SPEEDS),
            (MTU_CAP, Mtu::MAX.code() as u8),
            (NEIGHBOUR_MTU, Mtu::MAX.code() as u8),
            (VL_CAP, ONE_LANE),
            (OPERATIONAL_VLS, ONE_LANE),
        ] {
            self.set(field, value);
        }
        // libibumad rejects an adapter that has no rate, even while it is down.
        self.set_rate(WIDTHS, SPEEDS);
        if has_address {
            self.pkeys[0] = DEFAULT_PKEY;
            self.set(GID_PREFIX, DEFAULT_PREFIX);
            self.set(CAPABILITIES, OWN_CAPABILITIES);
            self.set(GUID_CAP, 1);
            self.set(RESPONSE_TIME, AGENT_DELAY);
        }
    }

    /// The same for port 0 of a switch, which has no link to wait for.
    pub(super) fn reset_as_internal(&mut self) {
        self.reset(true);
        self.set(STATE, state::ACTIVE);
        self.set(PHYSICAL_STATE, physical::LINK_UP);
    }

    /// Takes the best of these widths and speeds.
    pub(super) fn set_rate(&mut self, widths: u8, speeds: u8) {
        let best = |choices: u8| 1 << choices.checked_ilog2().unwrap_or(0);
        self.set(WIDTH_ACTIVE, best(widths));
        self.set(SPEED_ACTIVE, best(speeds));
    }

    fn gid_under(&self, prefix: u64) -> Gid {
        Gid::from_bits((u128::from(prefix) << 64) | u128::from(self.guid))
    }
}
