// SPDX-License-Identifier: GPL-2.0

//! A port: its PortInfo, its tables and its counters.

use super::{
    counters::SharedCounters,
    lanes::{
        self, Arbitration, ARBITRATION_ENTRIES, DEFAULT_ARBITRATION, DEFAULT_SL_TO_VL, EIGHT_VLS,
    },
    sharing::{Register, Registers},
    NodeId, PortId,
};
use crate::proto::{
    time::Instant,
    transport::Mtu,
    wire::{
        mad::Attribute,
        performance::PmaCounter,
        subnet::port_info::{capability, capability_2, physical, state, *},
        Field, Gid, Lid, Rate, Scalar, Speed, Speeds, Width, DEFAULT_PKEY, VL15,
    },
};

/// Entries in a port's P_Key table.
pub const PKEYS: usize = 32;

/// PortInfo:RespTimeValue: about 270 ms, as 4.096 µs × 2^16.
const AGENT_DELAY: u8 = 16;
/// The lowest HOQLife that stands for no limit.
const ENDLESS_LIFE: u8 = 20;

/// The bits of CapabilityMask that belong to the port itself, which its host cannot clear.
pub(super) const OWN_CAPABILITIES: u32 = capability::TRAPS
    | capability::SL_MAPPING
    | capability::SYSTEM_GUID
    | capability::EXTENDED_SPEEDS
    | capability::SECOND_MASK
    | capability::CAPABILITY_NOTICE
    | capability::CLIENT_REREGISTRATION
    | capability::LOCAL_CHANGES_NOTICE;

/// PortInfo:CapabilityMask2, which has every width and speed because any port can take a cable of
/// any rate.
const OWN_CAPABILITIES_2: u16 = capability_2::WIDTH_2X
    | capability_2::HDR
    | capability_2::NDR
    | capability_2::EXTENDED_SPEEDS_2
    | capability_2::XDR;

/// The fields of a port that no attribute shows.
pub(super) mod own {
    use crate::proto::wire::{Field, Lid};

    /// The node at the other end of the cable, and below it the port's number, or zero.
    pub(crate) const PEER: Field<u64> = Field::at(0, 40);
    /// How many fault rules keep the link down.
    pub(crate) const OUTAGES: Field<u8> = Field::at(40, 8);
    /// The cable has been pulled. Both of its ends agree on this.
    pub(crate) const IS_PULLED: Field<bool> = Field::at(48, 1);
    /// The cable's speed is FDR10, which PortInfo shows as QDR.
    pub(crate) const IS_FDR10: Field<bool> = Field::at(49, 1);
    /// The cable leads to another kernel.
    pub(crate) const IS_TUNNEL: Field<bool> = Field::at(50, 1);
    /// The port is an SM port: the embedded SM answers at its LID.
    pub(crate) const IS_SM_PORT: Field<bool> = Field::at(51, 1);
    /// The two numbers of [`Queues`](super::Queues).
    pub(crate) const QUEUES: Field<u64> = Field::at(64, 64);
    pub(crate) const GUID: Field<u64> = Field::at(128, 64);
    /// When the M_Key lease expires, unless an SMP with the right M_Key comes first.
    pub(crate) const LEASE_END: Field<u64> = Field::at(192, 64);
    /// The SLtoVLMappingTable of a port that is not a switch's.
    pub(crate) const SL_TO_VL: Field<u64> = Field::at(256, 64);
    pub(crate) const PRESET_LID: Field<Lid> = Field::at(320, 16);
    pub(crate) const PRESET_LMC: Field<u8> = Field::at(336, 8);
    /// The [`Offer`](super::Offer) of a tunnel's far end, or zero.
    pub(crate) const FAR_END: Field<u32> = Field::at(352, 32);
}

/// The LIDs that a port has at power-on, as if an earlier SM had left them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preset {
    /// The base LID, or zero for none.
    pub lid: Lid,
    /// The LMC: the port has 2^LMC LIDs.
    pub lmc: u8,
}

impl Preset {
    /// Returns a preset if `lid` is unicast and aligned to a valid `lmc`, or if both are zero.
    pub fn new(lid: Lid, lmc: u8) -> Option<Self> {
        let is_valid = match lid {
            Lid(0) => lmc == 0,
            _ => lid.is_unicast() && lmc <= 7 && lid.0.trailing_zeros() >= lmc.into(),
        };
        is_valid.then_some(Self { lid, lmc })
    }
}

/// The environment's numbers for the queues in which packets stop at a port. Zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queues {
    /// The queue of the packets that leave.
    pub outbound: u32,
    /// The queue of the packets that arrive. Unless there is one, SMPs stop in neither.
    pub inbound: u32,
}

/// The widths and speeds with which a port is willing to train its link: LinkWidthEnabled, and the
/// three masks of enabled speeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer(pub(super) [u8; 4]);

impl Offer {
    pub(super) fn from_bits(bits: u32) -> Option<Self> {
        (bits != 0).then_some(Self(bits.to_be_bytes()))
    }

    pub(super) fn to_bits(offer: Option<Self>) -> u32 {
        offer.map_or(0, |offer| u32::from_be_bytes(offer.0))
    }

    /// Returns the best rate that both offers include.
    pub(super) fn agree(self, other: Self) -> Option<Rate> {
        let common = u32::from_be_bytes(self.0) & u32::from_be_bytes(other.0);
        let [widths, speeds @ ..] = common.to_be_bytes();
        Some(Rate {
            width: Width::best(widths)?,
            speed: Speeds::from_fields(speeds).best()?,
        })
    }
}

/// A port of a node, with its end of a cable. Only the holder of the [`Fabric`](super::Fabric) may
/// change anything but the counters.
///
/// The alignment keeps flows through neighbouring ports from sharing a cache line.
#[repr(C, align(64))]
pub struct Port<R> {
    /// The port's state, kept as its PortInfo attribute.
    info: Registers<R, 8>,
    pub(super) own: Registers<R, 6>,
    /// The low-priority and the high-priority half of the VLArbitrationTable.
    pub(super) arbitration: [Registers<R, { ARBITRATION_ENTRIES / 4 }>; 2],
    pub(super) pkeys: Registers<R, { PKEYS / 4 }>,
    /// The counters that the PMA reports.
    pub counters: SharedCounters<R>,
}

/// The value of `LEASE_END` while the M_Key lease timer is not running.
pub(super) const NO_LEASE: Instant = Instant(u64::MAX);

impl<R: Register> Default for Port<R> {
    fn default() -> Self {
        let port = Self {
            info: Registers::new(),
            own: Registers::new(),
            arbitration: [Registers::new(), Registers::new()],
            pkeys: Registers::new(),
            counters: SharedCounters::new(),
        };
        port.set_cable_rate(Rate::default());
        port
    }
}

impl<R: Register> Port<R> {
    /// Returns a component of the port's PortInfo.
    #[inline(always)]
    pub fn get<T: Scalar>(&self, field: Field<T>) -> T {
        self.info.get(field)
    }

    /// Returns the entry at `index` of the P_Key table.
    #[inline]
    pub fn pkey(&self, index: u16) -> Option<u16> {
        let index = usize::from(index);
        (index < PKEYS).then(|| self.pkeys.get(Field::at(index << 4, 16)))
    }

    /// Returns the entries of the P_Key table.
    pub fn pkeys(&self) -> impl Iterator<Item = u16> + '_ {
        (0..=u16::MAX).map_while(|index| self.pkey(index))
    }

    /// Returns the PortGUID.
    pub fn guid(&self) -> u64 {
        self.own.get(own::GUID)
    }

    /// Returns whether the host has set IsSM, because it runs an SM such as OpenSM on this port.
    pub fn has_manager(&self) -> bool {
        self.get(CAPABILITIES) & capability::IS_SM != 0
    }

    /// Returns whether the embedded SM answers at this port. An outside SM on the same port takes
    /// precedence.
    pub fn is_served(&self) -> bool {
        self.own.get(own::IS_SM_PORT) && !self.has_manager()
    }

    /// Returns the port's only GID: its GIDPrefix and its PortGUID.
    pub fn gid(&self) -> Gid {
        self.gid_under(self.get(GID_PREFIX))
    }

    /// Returns the other end of the port's cable, if that is in this kernel.
    #[inline]
    pub fn peer(&self) -> Option<PortId> {
        let peer = self.own.get(own::PEER);
        (peer as u8 != 0).then(|| NodeId((peer >> 8) as u32).port(peer as u8))
    }

    /// Returns whether the port's cable leads to another kernel.
    pub fn is_tunnel(&self) -> bool {
        self.own.get(own::IS_TUNNEL)
    }

    /// Returns whether the port has a cable or a tunnel.
    pub fn is_cabled(&self) -> bool {
        self.peer().is_some() || self.is_tunnel()
    }

    /// Returns the port's queues.
    #[inline]
    pub fn queues(&self) -> Queues {
        let both = self.own.get(own::QUEUES);
        Queues {
            outbound: (both >> 32) as u32,
            inbound: both as u32,
        }
    }

    /// Returns the best rate that the port's cable allows, on which both of its ends agree.
    pub fn cable_rate(&self) -> Rate {
        let speeds = Speeds::from_fields(SPEEDS_SUPPORTED.map(|field| self.get(field)));
        self.with_fdr10(Rate {
            width: Width::best(self.get(WIDTH_SUPPORTED)).unwrap_or(Width::X1),
            speed: speeds.best().unwrap_or(Speed::Sdr),
        })
    }

    /// Returns the rate that the link has trained to. Unlike PortInfo, this tells FDR10 from QDR.
    pub fn rate(&self) -> Rate {
        self.with_fdr10(Rate::of(&self.info()))
    }

    /// Returns the LID and LMC that the port has at power-on.
    pub fn preset(&self) -> Preset {
        Preset {
            lid: self.own.get(own::PRESET_LID),
            lmc: self.own.get(own::PRESET_LMC),
        }
    }

    /// Returns false if the port has a cable that has been pulled.
    pub fn is_plugged(&self) -> bool {
        !self.own.get(own::IS_PULLED)
    }

    /// Returns the port's arbitration tables. With a single data VL there is nothing to arbitrate.
    pub fn arbitration(&self) -> Arbitration {
        let [low, high] = self.arbitration.each_ref().map(Registers::read);
        Arbitration {
            low: if self.get(OPERATIONAL_VLS) > 1 {
                low
            } else {
                DEFAULT_ARBITRATION
            },
            high,
            high_limit: self.get(VL_HIGH_LIMIT),
        }
    }

    /// Returns the nanoseconds that PortInfo:HOQLife stands for, unless it sets no limit.
    pub fn head_of_queue_life(&self) -> Option<u64> {
        let code = self.get(HEAD_OF_QUEUE_LIFE);
        (code < ENDLESS_LIFE).then(|| 4096u64.wrapping_shl(code.into()))
    }

    /// Returns the VL on which an adapter's port sends packets of `sl`.
    #[inline]
    pub fn vl_for(&self, sl: u8) -> Option<u8> {
        self.vl_by(self.own.get(own::SL_TO_VL), sl)
    }

    /// Counts a packet with a wrong P_Key, in P_KeyViolations and PortRcvConstraintErrors.
    pub fn count_pkey_violation(&self) {
        self.increment(PKEY_VIOLATIONS);
        self.counters.add(PmaCounter::RcvConstraintErrors, 1);
    }

    /// Counts a packet with a wrong ICRC, in PortLocalPhysicalErrors and PortRcvErrors.
    pub fn count_corruption(&self) {
        self.counters.add(PmaCounter::LocalPhysicalErrors, 1);
    }

    /// Counts a UD packet with a wrong Q_Key, in Q_KeyViolations.
    pub fn count_qkey_violation(&self) {
        self.increment(QKEY_VIOLATIONS);
    }

    /// Returns the VL that `table` has for `sl`, unless that is VL15, which discards the packet. A VL
    /// that is not operational is taken modulo the number of those that are.
    #[inline]
    pub(super) fn vl_by(&self, table: u64, sl: u8) -> Option<u8> {
        let operational = 1u8.wrapping_shl(self.get(OPERATIONAL_VLS).into()) >> 1;
        match lanes::vl_of(table, sl) {
            VL15 => None,
            vl => Some(vl & operational.wrapping_sub(1) & (lanes::DATA_VLS - 1)),
        }
    }

    pub(super) fn info(&self) -> Attribute {
        self.info.read()
    }

    /// Lets `change` work on the whole PortInfo.
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Attribute) -> T) -> T {
        let mut info = self.info();
        let result = change(&mut info);
        self.info.write(&info);
        result
    }

    pub(super) fn set<T: Scalar>(&self, field: Field<T>, value: T) {
        self.info.set(field, value);
    }

    pub(super) fn increment(&self, field: Field<u16>) {
        self.info.add_saturating(field, 1);
    }

    /// Returns the path bits of `lid`, if it equals the port's base LID in all but the low LMC
    /// bits.
    #[inline]
    pub fn path_bits(&self, lid: Lid) -> Option<u8> {
        let mask = self.path_mask();
        (lid.is_unicast() && (lid.0 ^ self.get(LID).0) & !mask == 0).then_some((lid.0 & mask) as u8)
    }

    /// Returns the port's LID that has the path bits of `lid`.
    #[inline]
    pub fn lid_like(&self, lid: Lid) -> Lid {
        Lid(self.get(LID).0 | (lid.0 & self.path_mask()))
    }

    #[inline]
    fn path_mask(&self) -> u16 {
        !(u16::MAX << self.get(LMC))
    }

    /// Returns whether `gid` is the port's, under either the subnet's GIDPrefix or the default
    /// prefix.
    pub(super) fn has_gid(&self, gid: Gid) -> bool {
        gid == self.gid() || gid == self.gid_under(DEFAULT_PREFIX)
    }

    /// Restores the port's state at power-on. Only an end port, which `has_address`, gets a LID, a
    /// GIDPrefix and capabilities.
    pub(super) fn reset(&self, has_address: bool) {
        let rate = self.cable_rate();
        self.info.write(&[0; 64]);
        self.counters.clear();
        self.pkeys.write(&[0; 64]);
        self.pkeys.set(Field::at(0, 16), DEFAULT_PKEY);
        self.arbitration[0].write(&DEFAULT_ARBITRATION);
        self.arbitration[1].write(&[0; 64]);
        self.own.set(own::SL_TO_VL, DEFAULT_SL_TO_VL);
        self.own.set(own::LEASE_END, NO_LEASE.0);
        self.own.set(own::IS_SM_PORT, false);
        for (field, value) in [
            (STATE, state::DOWN),
            (PHYSICAL_STATE, physical::POLLING),
            (DOWN_DEFAULT, physical::POLLING),
            (MTU_CAP, Mtu::MAX.code() as u8),
            (NEIGHBOUR_MTU, Mtu::MAX.code() as u8),
            (VL_CAP, EIGHT_VLS),
            (OPERATIONAL_VLS, EIGHT_VLS),
            (ARBITRATION_HIGH_CAP, ARBITRATION_ENTRIES as u8),
            (ARBITRATION_LOW_CAP, ARBITRATION_ENTRIES as u8),
        ] {
            self.set(field, value);
        }
        self.set_cable_rate(rate);
        if has_address {
            self.set_preset(self.preset());
            self.set(CAPABILITIES_2, OWN_CAPABILITIES_2);
            self.set(GID_PREFIX, DEFAULT_PREFIX);
            self.set(CAPABILITIES, OWN_CAPABILITIES);
            self.set(GUID_CAP, 1);
            self.set(RESPONSE_TIME, AGENT_DELAY);
        } else {
            self.set(HEAD_OF_QUEUE_LIFE, ENDLESS_LIFE);
        }
    }

    /// Resets port 0 of a switch, which has no link to wait for and is Active at once.
    pub(super) fn reset_as_internal(&self) {
        self.reset(true);
        self.set(STATE, state::ACTIVE);
        self.set(PHYSICAL_STATE, physical::LINK_UP);
    }

    pub(super) fn set_peer(&self, peer: Option<PortId>) {
        self.own.set(own::PEER, peer.map_or(0, PortId::to_bits));
    }

    pub(super) fn set_queues(&self, queues: Queues) {
        self.own.set(
            own::QUEUES,
            (u64::from(queues.outbound) << 32) | u64::from(queues.inbound),
        );
    }

    /// Supports and enables every width and speed up to those of `rate`.
    pub(super) fn set_cable_rate(&self, rate: Rate) {
        self.own.set(own::IS_FDR10, rate.speed == Speed::Fdr10);
        self.set(WIDTH_SUPPORTED, rate.width.with_narrower());
        self.set(WIDTH_ENABLED, rate.width.with_narrower());
        for fields in [SPEEDS_SUPPORTED, SPEEDS_ENABLED] {
            for (field, bits) in fields.into_iter().zip(rate.speed.with_slower().fields()) {
                self.set(field, bits);
            }
        }
        // libibumad rejects an adapter that has no rate, even while it is down.
        self.edit(|info| rate.activate(info));
    }

    /// Returns what the port offers its peer, unless something keeps its link down.
    pub(super) fn offer(&self) -> Option<Offer> {
        let is_willing = self.is_plugged()
            && self.own.get(own::OUTAGES) == 0
            && self.get(PHYSICAL_STATE) != physical::DISABLED;
        let [plain, extended, second] = SPEEDS_ENABLED.map(|field| self.get(field));
        is_willing.then_some(Offer([self.get(WIDTH_ENABLED), plain, extended, second]))
    }

    pub(super) fn set_preset(&self, preset: Preset) {
        self.own.set(own::PRESET_LID, preset.lid);
        self.own.set(own::PRESET_LMC, preset.lmc);
        self.set(LID, preset.lid);
        self.set(LMC, preset.lmc);
    }

    fn with_fdr10(&self, rate: Rate) -> Rate {
        match rate.speed {
            Speed::Qdr if self.own.get(own::IS_FDR10) => Rate {
                speed: Speed::Fdr10,
                ..rate
            },
            _ => rate,
        }
    }

    fn gid_under(&self, prefix: u64) -> Gid {
        Gid::from_bits((u128::from(prefix) << 64) | u128::from(self.guid()))
    }
}
