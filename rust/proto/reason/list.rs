// SPDX-License-Identifier: GPL-2.0

//! Every reason, with its number. A number is never reused.
//!
//! `softibctl` prints each doc comment as the reason's entry in the reference.

use core::ffi::CStr;

use super::{Attribute, Value, MAX_VALUES};
use crate::proto::transport::{Access, QpState, Service};

/// A reason's entry in the reference.
pub struct Description {
    /// The number, which `vendor_err` holds.
    pub number: u16,
    /// The name in tracepoints and in `softibctl`.
    pub name: &'static CStr,
    /// The names of the values, in order.
    pub values: &'static [&'static str],
    /// What has happened, in general.
    pub meaning: &'static str,
}

macro_rules! reasons {
    ($($(#[doc = $doc:literal])* $number:literal $name:literal $variant:ident
        $({ $($field:ident: $type:ty),* })?,)*) => {
        /// Why a verb was refused, a WR failed, a NAK was sent or a packet was dropped, with the
        /// values that mattered.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "the variants explain their fields")]
        pub enum Reason {
            $($(#[doc = $doc])* $variant $({ $($field: $type),* })?,)*
        }

        impl Reason {
            /// The entry of each reason, in the order of their numbers.
            pub const ALL: &'static [Description] = &[$(Description {
                number: $number,
                name: $name,
                values: &[$($(stringify!($field)),*)?],
                meaning: concat!($($doc),*),
            }),*];

            /// Returns the number, which `vendor_err` holds.
            pub fn number(&self) -> u16 {
                match self {
                    $(Self::$variant { .. } => $number,)*
                }
            }

            /// Returns the name in tracepoints and in `softibctl`.
            pub fn name(&self) -> &'static CStr {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            /// Returns the values as numbers, followed by zeros.
            pub fn values(&self) -> [u64; MAX_VALUES] {
                match *self {
                    $(Self::$variant { $($($field),*)? } => padded([$($($field.to_word()),*)?]),)*
                }
            }

            /// Rebuilds a reason from [`Self::number`] and [`Self::values`].
            pub fn from_parts(number: u16, values: [u64; MAX_VALUES]) -> Option<Self> {
                let mut values = values.into_iter();
                Some(match number {
                    $($number => Self::$variant {
                        $($($field: Value::from_word(values.next()?)?),*)?
                    },)*
                    _ => return None,
                })
            }
        }
    };
}

fn padded<const N: usize>(values: [u64; N]) -> [u64; MAX_VALUES] {
    const { assert!(N <= MAX_VALUES) };
    core::array::from_fn(|index| values.get(index).copied().unwrap_or(0))
}

reasons! {
    /// The kernel had no memory for the object, or the process's cgroup is full.
    100 c"no_memory" NoMemory,
    /// The kernel failed a part of the verb, such as a copy to the program.
    101 c"kernel_error" KernelError { errno: u16 },
    /// An attribute is outside the range that the device accepts.
    102 c"out_of_range" OutOfRange { attribute: Attribute, value: u64, least: u64, most: u64 },
    /// An attribute has a value that makes no sense there.
    103 c"invalid_value" InvalidValue { attribute: Attribute, value: u64 },
    /// The device lacks the feature that an attribute asks for.
    104 c"unsupported" Unsupported { attribute: Attribute, value: u64 },
    /// The device has as many objects of the kind as it can.
    105 c"too_many_objects" TooManyObjects { attribute: Attribute, most: u32 },
    /// A QP cannot move from the one state to the other.
    106 c"bad_transition" BadTransition { from: QpState, to: QpState },
    /// `attr_mask` lacks attributes that the transition requires.
    107 c"missing_attributes" MissingAttributes { from: QpState, to: QpState, mask: u32 },
    /// `attr_mask` has attributes that the transition does not take.
    108 c"excess_attributes" ExcessAttributes { from: QpState, to: QpState, mask: u32 },
    /// `cur_qp_state` is not the QP's state.
    109 c"wrong_current_state" WrongCurrentState { claimed: u32, state: QpState },
    /// `path_mtu` is above the port's active MTU.
    110 c"mtu_above_port" MtuAbovePort { mtu: u32, port_mtu: u32 },
    /// A WR was posted before the QP had reached a state that takes it.
    111 c"posted_too_early" PostedTooEarly { state: QpState },
    /// A kernel client posted to a full queue.
    112 c"queue_full" QueueFull { depth: u32 },
    /// The memory of a new MR could not be pinned.
    113 c"cannot_pin" CannotPin { address: u64, len: u64, access: Access, errno: u16 },
    /// An MR cannot be deregistered while an MW is bound to it.
    114 c"mr_has_windows" MrHasWindows { key: u32, windows: u32 },
    /// One GID of an address vector is an IPv4 address, and the other is not.
    115 c"mixed_ip_versions" MixedIpVersions,
    /// The QP is not attached to the multicast group.
    116 c"not_attached" NotAttached,
    /// A CQ or SRQ holds more entries than its new size.
    117 c"resize_below_contents" ResizeBelowContents { entries: u32 },
    /// The device's profile has taken the feature away.
    118 c"not_in_profile" NotInProfile { attribute: Attribute },

    /// No MR or MW has the key: it was never valid, or has been deregistered.
    200 c"unknown_key" UnknownKey { key: u32 },
    /// The key belongs to another PD than the QP.
    201 c"other_pd" OtherPd { key: u32 },
    /// The MR or MW lacks an access flag that the operation needs.
    202 c"key_lacks_access" KeyLacksAccess { key: u32, needed: Access, granted: Access },
    /// The range is not inside the MR or MW.
    203 c"out_of_bounds" OutOfBounds { key: u32, address: u64, len: u64, start: u64, size: u64 },
    /// The MW is not bound, or the MR is not registered by an `IB_WR_REG_MR`.
    204 c"key_not_valid" KeyNotValid { key: u32 },
    /// An MW of type 2 was used through another QP than the one that bound it.
    205 c"window_of_other_qp" WindowOfOtherQp { key: u32, qp: u32 },
    /// The key names a kind of MR or MW that the operation does not take.
    206 c"wrong_kind_of_key" WrongKindOfKey { key: u32 },
    /// An MW of type 2 or a fast-registered MR was not invalidated before its next use.
    207 c"key_still_valid" KeyStillValid { key: u32 },
    /// An MW of type 1 cannot be zero-based, and one of type 2 cannot be empty.
    208 c"bad_bind" BadBind { key: u32 },
    /// The key allows the access, but no such memory is mapped behind it.
    209 c"not_mapped" NotMapped { key: u32, address: u64, len: u32 },

    /// The QP's type does not have the WR's opcode.
    300 c"bad_opcode" BadOpcode { service: Service },
    /// A READ or an atomic was posted to a QP whose `max_rd_atomic` is zero.
    301 c"no_initiator_depth" NoInitiatorDepth,
    /// A WQE has more SGEs than its queue allows.
    302 c"too_many_sges" TooManySges { count: u32, most: u32 },
    /// A WQE has more inline data than its queue or its opcode allows.
    303 c"bad_inline_data" BadInlineData { len: u32, most: u32 },
    /// The message's length does not suit the opcode, or a datagram is longer than the MTU.
    304 c"bad_length" BadLength { len: u32, least: u32, most: u32 },
    /// The AH of a UD WR has been destroyed, or belongs to another PD.
    305 c"bad_ah" BadAh,
    /// The QP was in an error state. An earlier failure or a `modify_qp` has put it there.
    306 c"flushed" Flushed,
    /// The receive WR has less room than the message needs.
    307 c"receive_too_short" ReceiveTooShort { len: u32, room: u32 },

    /// No answer came from the peer within `retry_cnt` retries.
    400 c"retries_exceeded" RetriesExceeded { psn: u32, retry_cnt: u8, timeout: u8 },
    /// The peer posted no receive within `rnr_retry` retries.
    401 c"rnr_retries_exceeded" RnrRetriesExceeded { rnr_retry: u8 },
    /// The peer answered with an invalid request NAK.
    402 c"peer_found_invalid" PeerFoundInvalid { len: u32 },
    /// The peer answered with a remote access error.
    403 c"peer_denied_access" PeerDeniedAccess { key: u32, address: u64, len: u32 },
    /// The peer answered with a remote operational error.
    404 c"peer_failed" PeerFailed,
    /// The peer's response does not fit the request.
    405 c"bad_response" BadResponse { len: u32, expected: u32 },
    /// No answer came within the local ACK timeout, so the requester resends.
    406 c"ack_timeout" AckTimeout { psn: u32 },
    /// A response shows that a packet was lost, so the requester resends.
    407 c"packet_lost" PacketLost { psn: u32 },
    /// The peer answered with an RNR NAK, so the requester waits and resends.
    408 c"peer_not_ready" PeerNotReady { rnr_retry: u8 },
    /// No answer came within `retry_cnt` retries, so the QP migrates to its alternate path.
    409 c"failed_over" FailedOver { psn: u32, retry_cnt: u8 },

    /// A message found no receive WR posted.
    500 c"no_receive" NoReceive,
    /// An ODP fault takes long, so the peer is asked to wait.
    501 c"slow_page_fault" SlowPageFault,
    /// A request's PSN is ahead of the expected one, as it is after a loss.
    502 c"out_of_sequence" OutOfSequence { psn: u32, expected: u32 },
    /// A request has been executed before.
    503 c"duplicate" Duplicate { psn: u32, expected: u32 },
    /// The first request has a PSN that no loss can explain.
    504 c"wrong_first_psn" WrongFirstPsn { psn: u32, expected: u32 },
    /// A packet does not continue the message in progress.
    505 c"opcode_sequence" OpcodeSequence,
    /// A packet's payload does not suit the path MTU.
    506 c"bad_payload_length" BadPayloadLength { len: u32, mtu: u32 },
    /// A request's length is above 2 GiB, or is not what its packets carry.
    507 c"bad_request_length" BadRequestLength { len: u32 },
    /// `qp_access_flags` does not allow the peer's operation.
    508 c"qp_lacks_access" QpLacksAccess { needed: Access, granted: Access },
    /// A READ or an atomic reached a QP whose `max_dest_rd_atomic` is zero.
    509 c"no_responder_resources" NoResponderResources,
    /// The address of an atomic is not a multiple of 8.
    510 c"misaligned" Misaligned { address: u64 },
    /// The peer of a UC QP has tried too many wrong rkeys.
    511 c"too_many_bad_keys" TooManyBadKeys,
    /// A packet asked an armed QP to migrate, but did not come along its alternate path.
    512 c"not_alternate_path" NotAlternatePath,

    /// A packet could not be parsed.
    600 c"malformed" Malformed,
    /// A packet's ICRC is wrong.
    601 c"bad_icrc" BadIcrc,
    /// A CNP reached a UD QP or one that is not connected, or there was no memory to act on it.
    602 c"cnp_ignored" CnpIgnored,
    /// A packet did not come from the address that the QP is connected to.
    603 c"wrong_source" WrongSource,
    /// A packet's P_Key does not match the QP's.
    604 c"wrong_pkey" WrongPkey { pkey: u16 },
    /// A datagram's Q_Key is not the QP's.
    605 c"wrong_qkey" WrongQkey { qkey: u32 },
    /// A packet came from another type of QP.
    606 c"wrong_service" WrongService { service: Service },
    /// A request reached a QP that is not yet in RTR.
    607 c"qp_not_ready" QpNotReady { state: QpState },
    /// A request reached a QP in ERR.
    608 c"qp_failed" QpFailed,
    /// A response matches no outstanding request.
    609 c"stale_response" StaleResponse { psn: u32 },
    /// The port at the packet's destination address has no QP with its number.
    610 c"no_such_qp" NoSuchQp,
    /// No QP is attached to a packet's multicast group.
    611 c"no_members" NoMembers,
    /// Packets came faster than a QP or a port took them, or the kernel had no memory for them.
    612 c"no_room" NoRoom,
    /// Packets could not leave: there is no route, the port is down, or the firewall forbids them.
    613 c"cannot_send" CannotSend,
    /// A port on the way through the fabric is not active.
    614 c"port_not_active" PortNotActive { dlid: u16 },
    /// A packet is too long for a link of the fabric.
    615 c"too_long_for_link" TooLongForLink { len: u32, mtu: u32 },
    /// The switches' LFTs lead to no port with the DLID.
    616 c"no_path" NoPath { dlid: u16 },
    /// The port that a packet has reached has another LID or GID.
    617 c"wrong_destination" WrongDestination { dlid: u16 },
    /// A packet reached a switch or a stub, which has no QPs and no manager.
    618 c"reached_stub" ReachedStub,
    /// A switch enforces partitions at a port whose table lacks the packet's P_Key.
    619 c"partition_enforced" PartitionEnforced { pkey: u16 },
    /// An SL-to-VL table maps the packet's SL to VL15, which discards it.
    620 c"sl_not_mapped" SlNotMapped { sl: u8 },
    /// A packet waited at a switch port for longer than the head-of-queue lifetime.
    621 c"lifetime_exceeded" LifetimeExceeded { dlid: u16, vl: u8 },
    /// An SMP lacks the M_Key that protects the node.
    622 c"wrong_mkey" WrongMkey { guid: u64 },
    /// A MAD's P_Key is not in the table of the switch, stub or manager's port that it is for.
    623 c"not_in_partition" NotInPartition { pkey: u16 },
    /// An SMP was not sent to QP0 on VL15, or another MAD not to QP1 on a data VL.
    624 c"wrong_management_qp" WrongManagementQp { class: u8 },
    /// The directed route of an SMP cannot be followed.
    625 c"bad_directed_route" BadDirectedRoute { hop_pointer: u8, hop_count: u8 },
    /// A datagram at a tunnel's UDP port lacks the address or the token of a tunnel's peer.
    626 c"foreign_to_tunnel" ForeignToTunnel,
    /// A trap or an SA request came from a LID that the embedded SM does not manage.
    627 c"unmanaged_sender" UnmanagedSender { slid: u16 },

    /// A fault rule has fired.
    700 c"injected" Injected { errno: u16 },
    /// A completion did not fit its CQ.
    701 c"cq_overrun" CqOverrun { capacity: u32 },
    /// The device was removed while the QP was in use.
    702 c"device_removed" DeviceRemoved,

    /// A send buffer changed while its WR had yet to be sent.
    800 c"buffer_changed" BufferChanged { address: u64, len: u32 },
    /// An MR was deregistered while a WR that uses it was outstanding.
    801 c"deregistered_in_use" DeregisteredInUse { key: u32 },
    /// Registered memory was used after the program had unmapped it.
    802 c"used_after_unmap" UsedAfterUnmap { key: u32, address: u64, len: u32 },
    /// The send queue is full of unsignalled WRs, so no slot can ever become free.
    803 c"unsignalled_queue" UnsignalledQueue { depth: u32 },
    /// A CQ cannot hold the completions of all that is outstanding on it.
    804 c"cq_too_small" CqTooSmall { needed: u32, capacity: u32 },
    /// Two outstanding receive WRs share memory.
    805 c"receives_overlap" ReceivesOverlap { other_wr_id: u64, address: u64 },
    /// A WR depends on an earlier READ or atomic, and has no fence.
    806 c"missing_fence" MissingFence { earlier_wr_id: u64 },
    /// `sq_psn` is not the peer's `rq_psn`.
    807 c"psns_differ" PsnsDiffer { sq_psn: u32, rq_psn: u32 },
    /// The two ends have different values of `path_mtu`.
    808 c"mtus_differ" MtusDiffer { mtu: u32, peer_mtu: u32 },
    /// The peer is connected to another QP number.
    809 c"qp_numbers_differ" QpNumbersDiffer { dest_qp: u32 },
    /// The peer is connected to another GID or LID than the QP sends from.
    810 c"addresses_differ" AddressesDiffer,
    /// `max_rd_atomic` is above the peer's `max_dest_rd_atomic`.
    811 c"rd_atomic_differs" RdAtomicDiffers { max_rd_atomic: u8, max_dest_rd_atomic: u8 },
    /// A QP was destroyed while its CQ held completions of it, which adapters purge.
    812 c"unpolled_completions" UnpolledCompletions { count: u32 },
}
