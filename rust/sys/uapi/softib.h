/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The interface of /dev/softib, which exists exactly while at least one HCA does.
 *
 * Each open file is a provider. From open() on it is told of every HCA that arrives or leaves:
 * read() returns whole struct softib_event records, and poll() reports POLLIN while one waits.
 * Once the last HCA has left, the file is dead for good: read() returns the remaining events and
 * then ENODEV, ioctl() returns ENODEV, and poll() reports POLLHUP.
 */
#ifndef _UAPI_SOFTIB_H
#define _UAPI_SOFTIB_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define SOFTIB_ABI_VERSION 1
#define SOFTIB_NAME_MAX 64
/* The most unread events of a provider. Later ones are replaced by one SOFTIB_EVENT_OVERFLOW. */
#define SOFTIB_EVENT_BACKLOG 64

#define SOFTIB_LINK_ROCE 1
#define SOFTIB_LINK_INFINIBAND 2

struct softib_hca_info {
	__u32 id;		/* never reused while the module is loaded */
	__u32 link_type;	/* SOFTIB_LINK_* */
	__be64 node_guid;
	__u8 name[SOFTIB_NAME_MAX];	/* ends with NUL */
};

/* An HCA is listed from its arrival event to its removal event, so the list can be empty. */
struct softib_list_hcas {
	__u32 version;		/* in: SOFTIB_ABI_VERSION, or the call fails with EPROTONOSUPPORT */
	__u32 count;		/* in: room in hcas; out: how many HCAs exist, which may be more */
	__aligned_u64 hcas;	/* address of an array of struct softib_hca_info, oldest first */
};

#define SOFTIB_IOCTL_TYPE 0x1b	/* the RDMA subsystem's */
#define SOFTIB_IOCTL_LIST_HCAS _IOWR(SOFTIB_IOCTL_TYPE, 0xf0, struct softib_list_hcas)

/* Subscribes this file to the two port events as well. There is no argument. */
#define SOFTIB_IOCTL_WATCH_PORTS _IO(SOFTIB_IOCTL_TYPE, 0xf1)

/* Counters of MAD requests. Each accepted one is answered, times out or fails, exactly once. */
struct softib_account {
	__u64 sent;		/* attempts, repeats included */
	__u64 answered;
	__u64 timed_out;
	__u64 failed;		/* could not be sent, as when a cable has just gone */
	__u32 outstanding;	/* accepted, but not yet answered, timed out or failed */
	__u32 on_the_wire;	/* outstanding requests that have been sent */
};

#define SOFTIB_MANAGER_EMBEDDED 1
#define SOFTIB_MANAGER_MASTER 2		/* an external SM whose port names it as its SM */
#define SOFTIB_MANAGER_STANDBY 3	/* any other external SM */
#define SOFTIB_MANAGER_EMBEDDED_STANDBY 4	/* the master is an SM beyond a tunnel */

/* A subnet manager (SM) at a port with a link. The embedded SM has an entry for each subnet. */
struct softib_manager_info {
	__be64 port_guid;
	__u32 kind;		/* SOFTIB_MANAGER_* */
	__u32 hca;		/* the HCA's id */
	__u32 port;
	__u32 lid;
	__u32 switches;		/* found by the embedded SM; zero for an external one */
	__u32 adapter_ports;	/* found by the embedded SM; zero for an external one */
};

#define SOFTIB_SM_ENABLED 1	/* the module parameter subnet_manager */
#define SOFTIB_SM_BUSY 2	/* the SM is at work, or has a change to sweep for */
#define SOFTIB_SM_INCOMPLETE 4	/* the last sweep lacked an answer or memory, or gave way */

struct softib_sm_status {
	__u32 version;		/* in: as in struct softib_list_hcas */
	__u32 count;		/* in: room in managers; out: how many exist, which may be more */
	__aligned_u64 managers;	/* address of an array of struct softib_manager_info */
	__u64 flags;		/* SOFTIB_SM_*; this and the rest are only written */
	__u64 sweeps;		/* sweeps that have ended */
	__u64 last_sweep_ns;	/* duration of the last sweep */
	__u64 last_sweep_end_ns;	/* on CLOCK_MONOTONIC */
	struct softib_account smps;	/* SMPs of the embedded SM */
	struct softib_account traps;	/* traps of all nodes */
};

#define SOFTIB_IOCTL_SM_STATUS _IOWR(SOFTIB_IOCTL_TYPE, 0xf2, struct softib_sm_status)

/*
 * Starts a sweep, and does not wait for it. There is no argument. It needs CAP_NET_ADMIN, and fails
 * with EOPNOTSUPP if the embedded manager is off.
 */
#define SOFTIB_IOCTL_SM_SWEEP _IO(SOFTIB_IOCTL_TYPE, 0xf3)

/* The traffic of a QP or an HCA since its creation. Bytes are counted from BTH to ICRC. */
struct softib_traffic {
	__u64 sent_packets;
	__u64 sent_bytes;
	__u64 received_packets;
	__u64 received_bytes;
	__u64 retransmissions;	/* times that a requester went back to resend after a loss */
	__u64 naks_sent;	/* sequence and RNR NAKs; any other ends the connection */
	__u64 naks_received;
};

struct softib_qp_info {
	__u32 number;
	__u32 port;
	__u32 service;		/* SOFTIB_SERVICE_* */
	__u32 state;		/* enum ibv_qp_state */
	struct softib_traffic traffic;
};

#define SOFTIB_SERVICE_RC 0
#define SOFTIB_SERVICE_UC 1
#define SOFTIB_SERVICE_UD 2

struct softib_list_qps {
	__u32 version;		/* in: as in struct softib_list_hcas */
	__u32 count;		/* in: room in qps; out: how many there are, which may be more */
	__aligned_u64 qps;	/* address of an array of struct softib_qp_info */
	__u32 hca;		/* in: the HCA's id, or the call fails with ENODEV */
	__u32 reserved;
	struct softib_traffic total;	/* out: of all ports, destroyed QPs included */
};

#define SOFTIB_IOCTL_LIST_QPS _IOWR(SOFTIB_IOCTL_TYPE, 0xf4, struct softib_list_qps)

#define SOFTIB_PORT_SWITCH 1	/* the node is a switch */
#define SOFTIB_PORT_ACTIVE 2	/* the port carries data */
#define SOFTIB_PORT_TUNNEL 4	/* the cable is a tunnel, and "peer_node" is zero */

/* A port of the fabric that has a cable. The counters are the PMA's, which perfquery can reset. */
struct softib_port_info {
	__u32 node;		/* the node's id, which is never reused while the module is loaded */
	__u32 port;
	__u32 peer_node;
	__u32 peer_port;
	__u32 flags;		/* SOFTIB_PORT_* */
	__u32 stalled_vls;	/* bit N: VL N has packets to send, and has had no credits for 100 ms */
	__u64 rate;		/* of a timed cable, in bits per second; or zero */
	__u64 delay_ns;
	__u64 queued_bytes;	/* that wait to be sent */
	__u64 sent_bytes;	/* from LRH to ICRC */
	__u64 sent_packets;
	__u64 wait_us;		/* PortXmitWait, which stops at 2^32 - 1 */
	__u64 discards;		/* PortXmitDiscards, which stops at 65535 */
	__u8 name[SOFTIB_NAME_MAX];	/* of the node's folder in configfs; ends with NUL */
};

/*
 * Packets that have taken one VL of a timed cable have gone on to a VL of another, since a route or
 * a link last changed. Each cable is named by the port that sends. A cycle of these is a credit loop.
 */
struct softib_dependency {
	__u32 from_node;
	__u32 from_port;
	__u32 from_vl;
	__u32 to_node;
	__u32 to_port;
	__u32 to_vl;
};

struct softib_list {
	__u32 version;		/* in: as in struct softib_list_hcas */
	__u32 count;		/* in: room in entries; out: how many there are, which may be more */
	__aligned_u64 entries;	/* address of an array */
};

/* These list struct softib_port_info, by node and port, and struct softib_dependency. */
#define SOFTIB_IOCTL_LIST_PORTS _IOWR(SOFTIB_IOCTL_TYPE, 0xfb, struct softib_list)
#define SOFTIB_IOCTL_LIST_DEPENDENCIES _IOWR(SOFTIB_IOCTL_TYPE, 0xfc, struct softib_list)

/*
 * Taps. A tap is a capture or a fault rule on one HCA. Registering one needs CAP_NET_ADMIN in the
 * initial user namespace (EPERM). A file registers at most one (EBUSY), and read() and poll() then
 * refer to the tap, and no longer to events. The tap ends with SOFTIB_IOCTL_STOP, with the file or
 * with the HCA. After the end poll() reports POLLHUP, and read() returns the remaining packets and
 * then zero, or ENODEV if the HCA has left.
 */
#define SOFTIB_MAX_CAPTURES 8	/* on one HCA; one more gives ENOSPC */
#define SOFTIB_MAX_RULES 32	/* on one HCA; one more gives ENOSPC */

#define SOFTIB_ONE_QP 1		/* only for the HCA's own QP with the number in "qp" */
#define SOFTIB_RECEIVED 2	/* for the receive direction instead of the send direction */
#define SOFTIB_BY_CHANCE 4	/* "probability" and "seed" apply */
#define SOFTIB_AT_ONCE 8	/* the fault happens during the call, and waits for no packet */
#define SOFTIB_OWN 16		/* only for PDs that the caller's descendants create from now on */

/*
 * With a port number in the top byte of "flags", the tap is on that port of the switch whose node
 * id is in "hca". "qp" is then the destination QP number. A rule there has a fault of packets, or
 * SOFTIB_FAULT_PORT_DOWN with a "value" of zero. A port has at most eight taps, which end with the
 * switch as those on an HCA do.
 */
#define SOFTIB_PORT_SHIFT 24

#define SOFTIB_MIN_BUFFER 0x10000
#define SOFTIB_MAX_BUFFER 0x10000000

struct softib_capture {
	__u32 version;		/* as in struct softib_list_hcas */
	__u32 hca;		/* the HCA's id, or the call fails with ENODEV */
	__u32 flags;		/* SOFTIB_ONE_QP or zero */
	__u32 qp;
	__u32 snaplen;		/* the most bytes to keep of a packet; zero for all */
	__u32 buffer_size;	/* in bytes, within the limits above */
};

#define SOFTIB_IOCTL_CAPTURE _IOW(SOFTIB_IOCTL_TYPE, 0xf5, struct softib_capture)

#define SOFTIB_PACKET_RECEIVED 1	/* else sent; a port's loopback shows only as sent */
#define SOFTIB_PACKET_NO_ICRC 2		/* the link skips the ICRC: zero unless corrupted */
#define SOFTIB_PACKET_DROPPED 4		/* a fault rule has dropped the packet */

/*
 * read() returns whole records: this header, "captured" bytes of the packet, and zeros up to a
 * multiple of eight. A packet runs from its IP header or its LRH to its ICRC. Its IP and UDP
 * checksums mean nothing. If not even one record fits, read() fails with EINVAL.
 */
struct softib_packet {
	__u64 time_ns;		/* on CLOCK_REALTIME */
	__u64 lost;		/* packets that the capture has missed before this one, in all */
	__u16 length;
	__u16 captured;
	__u16 port;
	__u16 flags;		/* SOFTIB_PACKET_* */
};

/* The comments say what a rule of each kind counts, and how it uses "value" and "duration_ns". */
enum softib_fault {
	/* Packets. */
	SOFTIB_FAULT_DROP = 1,
	SOFTIB_FAULT_DUPLICATE = 2,
	SOFTIB_FAULT_DELAY = 3,		/* by the duration, which is at most 60 s */
	SOFTIB_FAULT_REORDER = 4,	/* waits to be overtaken for the duration, or 10 ms */
	SOFTIB_FAULT_CORRUPT = 5,
	/* RC request packets that arrive in sequence. The responder answers with that NAK. */
	SOFTIB_FAULT_RNR_NAK = 6,
	SOFTIB_FAULT_REMOTE_ACCESS = 7,
	SOFTIB_FAULT_REMOTE_OPERATION = 8,
	SOFTIB_FAULT_INVALID_REQUEST = 9,
	/* Send WRs, or receive WRs. The value is an enum ibv_wc_status. */
	SOFTIB_FAULT_COMPLETION = 10,
	/* Packets of QPs other than QP0 and QP1. Only these four can be SOFTIB_AT_ONCE. */
	SOFTIB_FAULT_QP_FATAL = 11,
	SOFTIB_FAULT_CQ_OVERRUN = 12,	/* of the send queue's CQ, or of the receive queue's */
	SOFTIB_FAULT_PORT_DOWN = 13,	/* the value is the port; duration 0: until the end */
	SOFTIB_FAULT_DEVICE_FATAL = 14,
	/* Calls of the create verb. The value is an errno. */
	SOFTIB_FAULT_CREATE_QP = 15,
	SOFTIB_FAULT_CREATE_CQ = 16,
	SOFTIB_FAULT_CREATE_MR = 17,
	/* SMPs that are to be sent, and their replies. */
	SOFTIB_FAULT_SMP_SEND = 18,
	SOFTIB_FAULT_SMP_REPLY = 19,
};

#define SOFTIB_CAUSE_MAX 96

/* Fields that a fault does not use must be zero. A rule whose selectors are zero always fires. */
struct softib_rule {
	__u32 version;		/* as in struct softib_list_hcas */
	__u32 hca;		/* the HCA's id, or the call fails with ENODEV */
	__u32 fault;		/* enum softib_fault */
	__u32 flags;
	__u32 qp;
	__u32 value;
	__u64 duration_ns;
	__u64 opcodes[4];	/* bit N % 64 of word N / 64 selects the BTH opcode N */
	__u64 after;		/* this many matches pass first */
	__u64 every;		/* then only the last of each group of this many is picked */
	__u64 probability;	/* the chance that a picked match fires, in billionths */
	__u64 seed;
	__u64 count;		/* the rule fires at most this many times */
	__u8 cause[SOFTIB_CAUSE_MAX];	/* out: the reason for EINVAL; ends with NUL */
};

#define SOFTIB_IOCTL_INJECT _IOWR(SOFTIB_IOCTL_TYPE, 0xf6, struct softib_rule)

#define SOFTIB_STATE_RUNNING 0
#define SOFTIB_STATE_STOPPED 1
#define SOFTIB_STATE_HCA_LEFT 2

struct softib_progress {
	__u64 seen;		/* matches of the QP and opcode selectors */
	__u64 hits;		/* times that the rule has fired, or packets that were captured */
	__u64 lost;		/* packets that the capture has missed */
	__u64 state;		/* SOFTIB_STATE_* */
};

/*
 * Both ioctls fail with ENOENT if the file has registered no tap, and work on a dead file too. When
 * STOP returns, the packets that the rule held have gone on, and its port is no longer kept down.
 */
#define SOFTIB_IOCTL_PROGRESS _IOR(SOFTIB_IOCTL_TYPE, 0xf7, struct softib_progress)
#define SOFTIB_IOCTL_STOP _IO(SOFTIB_IOCTL_TYPE, 0xf8)

/* What a failure has led to. The comments say what "code" holds. */
#define SOFTIB_EFFECT_REFUSED 1		/* the errno of the verb */
#define SOFTIB_EFFECT_SEND_FAILED 2	/* the enum ibv_wc_status */
#define SOFTIB_EFFECT_RECEIVE_FAILED 3	/* the enum ibv_wc_status */
#define SOFTIB_EFFECT_RETRY 4
#define SOFTIB_EFFECT_NAK 5
#define SOFTIB_EFFECT_DROPPED 6
#define SOFTIB_EFFECT_QP_FAILED 7
#define SOFTIB_EFFECT_FINDING 8

#define SOFTIB_FAILURE_QP 1		/* "qp" is valid */
#define SOFTIB_FAILURE_PEER_QP 2	/* "peer_qp" is valid */
#define SOFTIB_FAILURE_WR_ID 4		/* "wr_id" is valid; a kernel client's is never shown */
#define SOFTIB_FAILURE_OPCODE 8		/* "opcode" is valid */
#define SOFTIB_FAILURE_KERNEL 16	/* of a kernel client, whose module "process" names */
#define SOFTIB_FAILURE_IN_TRANSIT 32	/* the packet never reached a QP, and was meant for "peer_qp" */
#define SOFTIB_FAILURE_WITHHELD 64	/* "values" are another user's, and have been zeroed */

#define SOFTIB_MAX_VALUES 5
#define SOFTIB_MAX_FAILURES 256

/* A failure and its repeats, as the latest one was. Documentation/reasons.md lists the reasons. */
struct softib_failure {
	__u64 serial;		/* counts the entries that are not routine from 1; else zero */
	__u64 count;		/* how often it has happened */
	__u64 time_ns;		/* on CLOCK_REALTIME */
	__u64 wr_id;
	__u64 values[SOFTIB_MAX_VALUES];
	__u32 reason;		/* the number that vendor_err has */
	__u32 effect;		/* SOFTIB_EFFECT_* */
	__u32 code;
	__u32 flags;		/* SOFTIB_FAILURE_* */
	__u32 opcode;		/* of the BTH; for a WR, the one that it would have as one RC packet */
	__u32 qp;
	__u32 peer_qp;
	__u32 peer_lid;		/* or zero */
	__u32 pid;		/* of the PD's creator, in the caller's PID namespace; or zero */
	__u32 hca;		/* the HCA's id, or zero for the fabric itself */
	__u8 peer_gid[16];	/* or zeros */
	__u8 process[16];	/* this and the next two end with NUL */
	__u8 verb[16];
	__u8 device[SOFTIB_NAME_MAX];
};

/*
 * Lists recent failures, newest first. With CAP_NET_ADMIN in the initial user namespace that is
 * all of them. Anybody else gets their own, and the drops of packets meant for the peers of those.
 * A file that has begun a check gets the failures of that check instead, even when it is dead.
 */
struct softib_list_failures {
	__u32 version;		/* in: as in struct softib_list_hcas */
	__u32 count;		/* in: room in failures; out: how many there are, which may be more */
	__aligned_u64 failures;	/* address of an array of struct softib_failure */
	__u64 serial;		/* out, for a check: the last serial that it has given out */
	__u64 qps;		/* out, for a check: the QPs that it has watched */
};

#define SOFTIB_IOCTL_LIST_FAILURES _IOWR(SOFTIB_IOCTL_TYPE, 0xf9, struct softib_list_failures)

#define SOFTIB_CHECK_SHAKE 1	/* "seed" applies */
#define SOFTIB_CHECK_QUIET 2	/* look for no mistakes */
#define SOFTIB_CHECK_ALL 4	/* every process; needs CAP_NET_ADMIN in the initial user namespace */
#define SOFTIB_CHECK_KERNEL 8	/* the kernel's clients too; needs the same */

#define SOFTIB_MAX_CHECKS 64	/* of one user; one more gives ENOSPC */

/*
 * Begins a check, which lasts as long as the file. It watches the objects in each PD that a
 * descendant of the caller creates from now on. A file begins at most one (EBUSY).
 */
struct softib_check {
	__u32 version;		/* as in struct softib_list_hcas */
	__u32 flags;		/* SOFTIB_CHECK_* */
	__u64 seed;
	__u64 ignored[16];	/* bit N % 64 of word N / 64 makes the reason N count as routine */
};

#define SOFTIB_IOCTL_CHECK _IOW(SOFTIB_IOCTL_TYPE, 0xfa, struct softib_check)

#define SOFTIB_EVENT_HCA_ARRIVED 1
#define SOFTIB_EVENT_HCA_REMOVED 2
#define SOFTIB_EVENT_OVERFLOW 3	/* events were lost: list the HCAs again; hca is zero */
#define SOFTIB_EVENT_PORT_ACTIVE 4	/* the port has begun to carry data */
#define SOFTIB_EVENT_PORT_DOWN 5	/* the port has ceased to carry data */

struct softib_event {
	__u32 kind;		/* SOFTIB_EVENT_* */
	union {
		__u32 port;	/* the port number in a port event, and otherwise zero */
		__u32 reserved;
	};
	struct softib_hca_info hca;
};

#endif /* _UAPI_SOFTIB_H */
