// SPDX-License-Identifier: GPL-2.0

//! The sentences for each reason: what is wrong, and what cures it.

use nix::errno::Errno;
use softib::proto::{
    reason::{Attribute, Failure, Reason},
    transport::{Access, QpState},
};

use super::{errno_name, words, Report};

pub struct Advice {
    /// A clause without its full stop, which fits behind a colon.
    pub cause: String,
    /// Whole sentences, or nothing if there is nothing to do.
    pub cure: String,
}

macro_rules! advice {
    ($cause:literal) => {
        Advice {
            cause: format!($cause),
            cure: String::new(),
        }
    };
    ($cause:literal, $cure:literal) => {
        Advice {
            cause: format!($cause),
            cure: format!($cure),
        }
    };
}

fn cannot_pin(address: u64, len: u64, access: Access, errno: u16) -> Advice {
    let error = errno_name(errno);
    let cure = match Errno::from_raw(errno.into()) {
        Errno::ENOMEM => "Raise the limit on locked memory (ulimit -l), or register less.",
        Errno::EFAULT if access != Access::LOCAL_READ => {
            "Register only memory that is mapped and writable. Read-only memory allows no flag that writes."
        }
        Errno::EFAULT => "Register only memory that is mapped.",
        _ if access.contains(Access::FLUSH_PERSISTENT) => {
            "IBV_ACCESS_FLUSH_PERSISTENT needs persistent memory."
        }
        Errno::EPERM => "Raise the limit on locked memory (ulimit -l) above zero.",
        _ => "Register at least one byte, in a range that does not wrap.",
    };
    advice!(
        "the {len} bytes at {address:#x} cannot be pinned ({error})",
        "{cure}"
    )
}

impl Report {
    pub(super) fn advice(&self) -> Advice {
        if self.is_withheld {
            let entry = self.description();
            let meaning = entry.map_or("", |entry| entry.meaning.trim());
            return advice!(
                "the peer's key or address is wrong",
                "{meaning} The peer belongs to another user, so its values are not shown."
            );
        }
        let is_remote = Failure::new(self.reason, self.effect).is_peers_access();
        let kind = if is_remote { "rkey" } else { "lkey" };
        let is_datagram = self.opcode.is_some_and(words::is_datagram);
        let peer = self.peer_name();

        use Reason::*;
        match self.reason {
            NoMemory => advice!(
                "there is no memory for it",
                "Ask for smaller queues, or raise memory.max of the process's cgroup."
            ),
            KernelError { errno } => {
                let error = Errno::from_raw(errno.into()).desc();
                advice!("the kernel has failed a part of it: {error}")
            }
            OutOfRange { attribute, value, least, most } => {
                let name = attribute.name();
                advice!("{name} is {value}", "Keep it from {least} to {most}.")
            }
            NotInProfile { attribute } => {
                let name = attribute.name();
                advice!("the device's profile has {name} 0", "Do without that where the device lacks it.")
            }
            InvalidValue { attribute: Attribute::Srq, .. } => {
                advice!("the QP has an SRQ", "Post receives to the SRQ.")
            }
            InvalidValue { attribute: Attribute::PathMigState, value } => advice!(
                "path_mig_state cannot be {value} here",
                "Load an alternate path before IBV_MIG_REARM, and wait for IBV_MIG_ARMED before IBV_MIG_MIGRATED."
            ),
            InvalidValue { attribute, value } => {
                let name = attribute.name();
                advice!("{name} cannot be {value:#x} here")
            }
            Unsupported { attribute, value } => {
                let name = attribute.name();
                let value = match attribute {
                    Attribute::AttrMask => words::qp_attributes(value as u32),
                    Attribute::Access => words::access_flags(value as u32),
                    _ => value.to_string(),
                };
                advice!(
                    "the device does not support {value} in {name}",
                    "Do without it where ibv_query_device does not advertise it."
                )
            }
            TooManyObjects { attribute, most } => {
                let name = attribute.name();
                advice!("the device has reached its {name} of {most}", "Free what is no longer in use.")
            }
            BadTransition { from, to } => {
                let (from, to) = (words::state(from), words::state(to));
                advice!(
                    "a QP cannot go from {from} to {to}",
                    "Take it through RESET, INIT, RTR and RTS in that order. ERR leads only to RESET."
                )
            }
            MissingAttributes { from, to, mask } => {
                let (from, to, mask) = (words::state(from), words::state(to), words::qp_attributes(mask));
                advice!("going from {from} to {to} needs {mask}", "Set that, and add it to attr_mask.")
            }
            ExcessAttributes { from, to, mask } => {
                let (from, to, mask) = (words::state(from), words::state(to), words::qp_attributes(mask));
                advice!(
                    "going from {from} to {to} does not take {mask} on this type of QP",
                    "Remove it from attr_mask."
                )
            }
            WrongCurrentState { claimed, state } => {
                let claimed = QpState::from_code(claimed).map_or("no state", words::state);
                let state = words::state(state);
                advice!(
                    "cur_qp_state says {claimed}, but the QP is in {state}",
                    "Leave IBV_QP_CUR_STATE out of attr_mask."
                )
            }
            MtuAbovePort { mtu, port_mtu } => advice!(
                "path_mtu is {mtu}, but the port's MTU is {port_mtu}",
                "Use the active_mtu of ibv_query_port, or raise the netdev's MTU."
            ),
            PostedTooEarly { state } => {
                let state = words::state(state);
                advice!("the QP is still in {state}", "Post receives from INIT on, and sends from RTS on.")
            }
            QueueFull { depth } => advice!(
                "all {depth} slots of the queue are in use",
                "Wait for a completion first, or create a deeper queue."
            ),
            CannotPin { address, len, access, errno } => cannot_pin(address, len, access, errno),
            MrHasWindows { key, windows } => advice!(
                "the MR of key {key:#x} still has memory windows bound to it: {windows}",
                "Invalidate or deallocate them first."
            ),
            MixedIpVersions => advice!(
                "the GID at sgid_index and dgid are not of the same IP version",
                "Choose the GID index of the same kind at both ends. \"softibctl doctor\" names it."
            ),
            NotAttached => advice!("the QP is not attached to that multicast group"),
            ResizeBelowContents { entries } => advice!(
                "the queue holds more than {entries} entries just now",
                "Empty it first, or ask for a larger size."
            ),

            UnknownKey { key } if is_remote => advice!(
                "no MR or MW has the rkey {key:#x}",
                "Use the rkey that this end has sent to the peer, in host byte order, and keep its MR registered."
            ),
            UnknownKey { key } => advice!(
                "no MR of this device has the lkey {key:#x}",
                "Use the lkey of ibv_reg_mr, and keep the MR registered until the WR completes."
            ),
            OtherPd { key } => advice!(
                "the {kind} {key:#x} belongs to another PD than the QP",
                "Register the memory with the QP's PD."
            ),
            KeyLacksAccess { key, needed, granted } => {
                let lacking = words::lacking(needed, granted);
                advice!("the MR of {kind} {key:#x} lacks {lacking}", "Register the memory with that flag.")
            }
            OutOfBounds { key, address, len, start, size } => {
                let cure = match address < size && address < start {
                    true => "That looks like an offset, but it must be an address.",
                    false => "Check the address and the length, or register more.",
                };
                advice!(
                    "the {len} bytes at {address:#x} are not inside the {size} bytes at {start:#x} of {kind} {key:#x}",
                    "{cure}"
                )
            }
            KeyNotValid { key } => advice!(
                "the key {key:#x} is not bound to any memory",
                "Bind or register it first, and do not use it after an invalidate."
            ),
            WindowOfOtherQp { key, qp } => advice!(
                "the MW of rkey {key:#x} was bound through QP {qp}",
                "Use an MW of type 2 only through the QP that bound it."
            ),
            WrongKindOfKey { key } => advice!(
                "the key {key:#x} names the wrong kind of object",
                "An lkey must name an MR, a bind an MW, an invalidate an MW of type 2, and a prefetch an ODP MR."
            ),
            KeyStillValid { key } => advice!("the key {key:#x} is still in use", "Invalidate it first."),
            BadBind { key } => advice!(
                "the MW of rkey {key:#x} cannot be bound like that",
                "An MW of type 1 cannot be zero-based, and one of type 2 needs a length."
            ),
            NotMapped { key, address, len } => advice!(
                "the {len} bytes at {address:#x} of {kind} {key:#x} are not mapped for that access",
                "Keep the memory of an ODP MR mapped while it is in use."
            ),

            BadOpcode { service } => {
                let service = words::service(service);
                advice!(
                    "a {service} QP of this device does not have that opcode",
                    "UD has only SENDs, and UC only SENDs and WRITEs."
                )
            }
            NoInitiatorDepth => advice!("the QP's max_rd_atomic is 0", "Set it to at least 1 when going to RTS."),
            TooManySges { count, most } => advice!("the WR has {count} SGEs", "Use at most {most} for it."),
            BadInlineData { most: 0, .. } => {
                advice!("a READ or an atomic cannot be inline", "Leave out IBV_SEND_INLINE.")
            }
            BadInlineData { len, most } => advice!("the WR has {len} bytes of inline data", "Use at most {most}."),
            BadLength { len, most, .. } if is_datagram => advice!(
                "the datagram has {len} bytes, but the port's MTU is {most}",
                "Split it, or use a connected QP."
            ),
            BadLength { len, least, most } if least == most => {
                advice!("the WR has {len} bytes", "That opcode needs exactly {most}.")
            }
            BadLength { len, most, .. } => advice!("the WR has {len} bytes", "A message can have {most} at most."),
            BadAh => advice!(
                "its AH has been destroyed, or belongs to another PD",
                "Create the AH with the QP's PD, and keep it until the WR completes."
            ),
            Flushed => advice!("the QP was in an error state", "Look for an earlier failure of this QP."),
            ReceiveTooShort { len, room } if is_datagram => advice!(
                "the datagram needs {len} bytes, but the receive WR has {room}",
                "A UD receive needs 40 bytes for the GRH before the message."
            ),
            ReceiveTooShort { len, room } => advice!(
                "the message has at least {len} bytes, but the receive WR has room for {room}",
                "Post receives as large as the largest message."
            ),

            RetriesExceeded { retry_cnt, timeout, .. } => advice!(
                "{peer} did not answer, with retry_cnt {retry_cnt} and timeout {timeout}",
                "Check that the peer is running and in RTR, the QP numbers, PSNs and GIDs that the two ends have exchanged, and that \"softibctl doctor\" finds nothing."
            ),
            RnrRetriesExceeded { rnr_retry } => advice!(
                "{peer} posted no receive within rnr_retry {rnr_retry}",
                "Post the receive before the peer sends."
            ),
            PeerFoundInvalid { len } => advice!(
                "{peer} found the request of {len} bytes invalid",
                "Check its qp_access_flags, max_dest_rd_atomic, path_mtu and the size of its receives. \"softibctl why\" at that end knows which."
            ),
            PeerDeniedAccess { key, address, len } => advice!(
                "{peer} denied the access to {len} bytes at {address:#x} with rkey {key:#x}",
                "Check the rkey, the range and the access flags of its MR. \"softibctl why\" at that end knows which."
            ),
            PeerFailed => advice!("{peer} failed for a reason of its own", "Check the lkeys of its receives."),
            BadResponse { len, expected } => advice!(
                "the response has {len} bytes where {expected} were expected, or is of the wrong kind",
                "Give both ends the same path_mtu."
            ),
            AckTimeout { psn } => advice!("{peer} did not acknowledge PSN {psn} in time"),
            PacketLost { psn } => advice!("the packet with PSN {psn} or its response was lost"),
            PeerNotReady { .. } => advice!("{peer} had no receive posted", "Post the receive before the peer sends."),
            FailedOver { psn, retry_cnt } => advice!(
                "{peer} did not acknowledge PSN {psn} in {retry_cnt} retries, so the QP has migrated",
                "Load a new alternate path, and rearm the QP."
            ),

            NoReceive => advice!("no receive was posted", "Post the receive before the peer sends."),
            SlowPageFault => advice!("a page of an ODP MR takes long to come in"),
            OutOfSequence { psn, expected } => advice!(
                "PSN {psn} came where {expected} was expected",
                "Unless packets were lost, make rq_psn equal to the peer's sq_psn."
            ),
            Duplicate { psn, .. } => advice!("PSN {psn} had come before, so its ACK was lost or late"),
            WrongFirstPsn { psn, expected } => advice!(
                "the first packet has PSN {psn}, but rq_psn is {expected}",
                "Make rq_psn equal to the peer's sq_psn."
            ),
            OpcodeSequence => advice!("the packet does not continue the message in progress"),
            BadPayloadLength { len, mtu } => advice!(
                "a packet has {len} bytes, but path_mtu is {mtu}",
                "Give both ends the same path_mtu."
            ),
            BadRequestLength { len } => advice!("the length {len} in its RETH is too large, or not what was sent"),
            QpLacksAccess { needed, granted } => {
                let lacking = words::lacking(needed, granted);
                advice!("the QP's qp_access_flags lack {lacking}", "Add that flag when going to INIT.")
            }
            NoResponderResources => advice!(
                "the QP's max_dest_rd_atomic is 0",
                "Set it to at least the peer's max_rd_atomic when going to RTR."
            ),
            Misaligned { address } => advice!("the address {address:#x} is not a multiple of 8", "Align it."),
            TooManyBadKeys => advice!("{peer} has used too many wrong rkeys"),
            NotAlternatePath => advice!(
                "it asks the QP to migrate, but did not come along the alternate path",
                "Give both ends alternate paths that mirror each other."
            ),

            Malformed => advice!("it could not be parsed"),
            BadIcrc => advice!("its ICRC is wrong", "Look for NAT or a tunnel that changes the headers."),
            CnpIgnored => advice!("only a connected RC or UC QP can slow down for congestion"),
            WrongSource => advice!(
                "it did not come from {peer}, to which the QP is connected",
                "Make dgid or dlid the address that the peer sends from, which its sgid_index selects."
            ),
            WrongPkey { pkey } => advice!(
                "its P_Key does not match the QP's, which is {pkey:#x}",
                "Give both ends a pkey_index of the same partition."
            ),
            WrongQkey { qkey } => advice!(
                "its Q_Key is not the QP's, which is {qkey:#x}",
                "Put that Q_Key in wr.ud.remote_qkey."
            ),
            WrongService { service } => {
                let service = words::service(service);
                advice!("the QP is {service}, and the sender is not", "Give both ends the same qp_type.")
            }
            QpNotReady { state } => {
                let state = words::state(state);
                advice!("the QP is still in {state}", "Send only after the peer has said that it is in RTR.")
            }
            QpFailed => advice!("the QP is in ERR", "Look for an earlier failure of that QP."),
            StaleResponse { psn } => advice!("no request with PSN {psn} is outstanding"),
            NoSuchQp => {
                let number = self.peer_qp.unwrap_or_default();
                advice!(
                    "there is no QP {number} at that address",
                    "Check the peer's QP number and its byte order, and that the QP still exists."
                )
            }
            NoMembers => advice!("no QP is attached to its multicast group"),
            NoRoom => advice!("too many packets are waiting for the QP or a port, or the kernel has no memory for more"),
            CannotSend if self.is_of_fabric => advice!(
                "a tunnel cannot send to its peer",
                "Check the route to the peer's address, and the firewall."
            ),
            CannotSend => advice!(
                "nothing can be sent to {peer}",
                "Check dgid, the route to it, that the port is active, and the firewall."
            ),
            PortNotActive { dlid: 0xffff } | NoPath { dlid: 0xffff } => advice!(
                "its directed route leaves by a port that is down or does not exist",
                "Follow the route in \"softibctl fabric show\"."
            ),
            PortNotActive { dlid } => advice!(
                "a port on the way to LID {dlid} is not active",
                "\"softibctl fabric show\" and \"softibctl sm status\" say which."
            ),
            TooLongForLink { len, mtu } => advice!(
                "its {len} bytes are too many for a link whose MTU is {mtu}",
                "Take path_mtu from the path record."
            ),
            NoPath { dlid: dlid @ 0xc000..=0xfffe } => advice!(
                "a switch has no port for the multicast LID {dlid:#x}",
                "Join the group through the subnet administrator, as rdma_join_multicast does, and use its LID."
            ),
            NoPath { dlid } => advice!("no path leads to LID {dlid}", "Set dlid to the LID of the peer's port."),
            WrongDestination { dlid } => advice!(
                "the port that it reached does not have LID {dlid} and its dgid",
                "Set dlid and dgid to those of the peer's port."
            ),
            PartitionEnforced { pkey } => advice!(
                "a switch on the way lets no packet with the P_Key {pkey:#06x} pass",
                "Make both ports members of that partition, at least one of them a full member."
            ),
            SlNotMapped { sl } => advice!(
                "an SL-to-VL table on the way maps SL {sl} to VL15, which discards it",
                "Use the SL that the subnet manager gives in the PathRecord."
            ),
            LifetimeExceeded { dlid, vl } => advice!(
                "a switch discarded it, after VL {vl} towards LID {dlid} had stood still for too long",
                "Run \"softibctl doctor\", which finds credit loops."
            ),
            WrongMkey { guid } => advice!(
                "it lacks the M_Key of the node {guid:#018x}",
                "Use the M_Key that the subnet manager has set, as in \"smpquery -y KEY\"."
            ),
            NotInPartition { pkey } => advice!(
                "the port that it is for shares no partition with the P_Key {pkey:#06x}",
                "Send MADs in the default partition, as a full member."
            ),
            WrongManagementQp { class } => advice!(
                "a MAD of class {class:#04x} does not belong on that QP and VL",
                "Send SMPs from QP 0 to QP 0, and other MADs to QP 1."
            ),
            BadDirectedRoute { hop_pointer, hop_count } => advice!(
                "its directed route cannot be followed at hop {hop_pointer} of {hop_count}",
                "Only a switch passes an SMP on, and never through its port 0."
            ),
            ForeignToTunnel => advice!(
                "it came to a tunnel's UDP port without the address or the token of the peer",
                "Give both ends the same token, and each the address that the other sends from."
            ),
            UnmanagedSender { slid } => advice!(
                "it came from LID {slid}, which the embedded manager does not know",
                "Leave the LIDs to the manager, and run \"softibctl sm sweep\"."
            ),
            ReachedStub => advice!(
                "its DLID is that of a switch or a stub, which has no QPs",
                "Set dlid to the LID of the peer's port."
            ),

            Injected { .. } => advice!("a rule of \"softibctl inject\" has fired"),
            CqOverrun { capacity } => advice!(
                "a completion did not fit its CQ of {capacity} entries",
                "Poll sooner, or give the CQ an entry for each WR that can be outstanding."
            ),
            DeviceRemoved => advice!("the device was removed"),

            BufferChanged { address, len } => advice!(
                "its {len} bytes at {address:#x} changed after the post, and before they were sent",
                "Wait for the completion before reusing the buffer, or send it inline."
            ),
            DeregisteredInUse { key } => advice!(
                "the MR of its lkey {key:#x} was deregistered while it was outstanding",
                "Wait for the completion, or destroy the QP first."
            ),
            UsedAfterUnmap { key, address, len } => advice!(
                "the {len} bytes at {address:#x} of key {key:#x} have been unmapped since they were registered",
                "Keep the memory until the WR completes, and register it again after it was freed."
            ),
            UnsignalledQueue { depth } => advice!(
                "all {depth} slots of the send queue hold unsignalled WRs, so none can become free",
                "Signal at least one WR in every {depth}, and poll its completion."
            ),
            CqTooSmall { needed, capacity } => advice!(
                "{needed} completions can be due on a CQ of {capacity} entries",
                "Give the CQ an entry for each WR that can be outstanding."
            ),
            ReceivesOverlap { other_wr_id, address } => advice!(
                "it shares the memory at {address:#x} with the outstanding receive of wr_id {other_wr_id}",
                "Give each outstanding receive its own buffer."
            ),
            MissingFence { earlier_wr_id } => advice!(
                "it uses memory that the outstanding READ or atomic of wr_id {earlier_wr_id} uses too",
                "Add IBV_SEND_FENCE, or wait for that completion."
            ),
            PsnsDiffer { sq_psn, rq_psn } => advice!(
                "sq_psn is {sq_psn}, but the rq_psn of {peer} is {rq_psn}",
                "Make them equal."
            ),
            MtusDiffer { mtu, peer_mtu } => advice!(
                "path_mtu is {mtu}, but that of {peer} is {peer_mtu}",
                "Give both ends the same path_mtu."
            ),
            QpNumbersDiffer { dest_qp } => advice!(
                "{peer} is connected to QP {dest_qp}, and not to this one",
                "Give each end the other's number as dest_qp_num."
            ),
            AddressesDiffer => advice!(
                "the addresses of this QP and of {peer} do not mirror each other",
                "Make each end's dgid or dlid the address that the other sends from."
            ),
            RdAtomicDiffers { max_rd_atomic, max_dest_rd_atomic } => advice!(
                "max_rd_atomic is {max_rd_atomic}, but the max_dest_rd_atomic of {peer} is {max_dest_rd_atomic}",
                "Keep max_rd_atomic at or below the peer's max_dest_rd_atomic."
            ),
            UnpolledCompletions { count } => advice!(
                "the QP was destroyed with completions that had not been polled: {count}",
                "Poll them first. An adapter removes them from the CQ."
            ),
        }
    }

    fn peer_name(&self) -> String {
        match (self.peer_qp, &self.peer_address) {
            (Some(qp), Some(address)) => format!("QP {qp} at {address}"),
            (Some(qp), None) => format!("QP {qp}"),
            (None, Some(address)) => address.clone(),
            (None, None) => "the peer".into(),
        }
    }
}
