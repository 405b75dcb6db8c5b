// SPDX-License-Identifier: GPL-2.0

//! The counters of a port, as `rdma statistic` shows them.

use core::ffi::CStr;

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A counter of `rdma statistic`. A counter that `rdma_rxe` also has keeps its name from
        /// there.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            /// Every counter's name, indexed by `counter as usize`.
            pub const NAMES: &'static [&'static CStr] = &[$($name),*];
        }
    };
}

counters! {
    /// Packets handed to the network.
    SentPackets = c"sent_pkts",
    /// Packets that arrived for this port.
    ReceivedPackets = c"rcvd_pkts",
    /// Bytes of [`Self::SentPackets`], from BTH to ICRC.
    SentBytes = c"sent_bytes",
    /// Bytes of [`Self::ReceivedPackets`], from BTH to ICRC.
    ReceivedBytes = c"rcvd_bytes",
    /// Sent packets that were addressed to a multicast group.
    SentMulticast = c"sent_mcast_pkts",
    /// Received packets that were addressed to a multicast group.
    ReceivedMulticast = c"rcvd_mcast_pkts",
    /// Request packets that had been executed before.
    DuplicateRequests = c"duplicate_request",
    /// Request packets whose PSN was ahead of the expected one.
    EarlyRequests = c"out_of_seq_request",
    /// RNR NAKs received.
    RnrNaksReceived = c"rcvd_rnr_err",
    /// RNR NAKs sent.
    RnrNaksSent = c"send_rnr_err",
    /// Sequence NAKs received.
    SequenceNaksReceived = c"rcvd_seq_err",
    /// Requests that ran out of retries.
    RetriesExceeded = c"retry_exceeded_err",
    /// Requests that ran out of RNR retries.
    RnrRetriesExceeded = c"retry_rnr_exceeded_err",
    /// Times that a requester rewound to resend.
    Retries = c"completer_retry_err",
    /// Requests for an ACK that were coalesced into a later ACK.
    AcksDeferred = c"ack_deferred",
    /// Packets that could not leave: no route, a port that is down, the firewall, or a dead qdisc.
    SendErrors = c"send_err",
    /// SENDs that completed.
    Sends = c"rdma_sends",
    /// SENDs that were received.
    Receives = c"rdma_recvs",
    /// Times that the port went down.
    LinkDowned = c"link_downed",
    /// Packets dropped because they could not be parsed.
    Malformed = c"malformed_pkts",
    /// Packets dropped for their ICRC.
    IcrcErrors = c"icrc_errors",
    /// Packets dropped because no QP would take them from that sender.
    Misdirected = c"misdirected_pkts",
    /// The misdirected packets whose P_Key was wrong.
    PkeyViolations = c"pkey_violations",
    /// The misdirected packets whose Q_Key was wrong.
    QkeyViolations = c"qkey_violations",
    /// Packets dropped at a full inbox, and datagrams that found no receive posted.
    ReceiveOverflow = c"rcvd_overflow_pkts",
    /// Times that sending was put off, for lack of memory or of room in the qdisc.
    SendsDeferred = c"send_deferred",
    /// Times that a task ran in its caller's context.
    InlineRuns = c"inline_runs",
    /// Times that a task ran in its tasklet.
    TaskletRuns = c"tasklet_runs",
    /// Times that a task was passed to another CPU.
    Relays = c"relays",
    /// Times that a requester on a lossy network resent without waiting for its ACK timer.
    EarlyResends = c"early_resends",
    /// Sequence NAKs sent.
    SequenceNaksSent = c"send_seq_err",
    /// CNPs that could slow nothing down.
    CnpsIgnored = c"rp_cnp_ignored",
    /// Packets sent without GSO because their route enters a tunnel, where GSO could break their
    /// ICRCs.
    GsoBypassed = c"gso_bypassed_pkts",
    /// Times that a connection found again that its GSO buffers are lost, and its single packets
    /// are not.
    GsoFailures = c"gso_failures",
    /// Requests and READ responses that arrived with a CE mark.
    MarkedPackets = c"np_ecn_marked_roce_packets",
    /// CNPs sent.
    CnpsSent = c"np_cnp_sent",
    /// CNPs that slowed a QP down.
    CnpsHandled = c"rp_cnp_handled",
}
