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
/* Unread events that a provider may have. Later ones are replaced by one SOFTIB_EVENT_OVERFLOW. */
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

/* From now on this file gets the two port events too. There is no argument. */
#define SOFTIB_IOCTL_WATCH_PORTS _IO(SOFTIB_IOCTL_TYPE, 0xf1)

/* Management requests. Each that is accepted is answered, times out or fails, exactly once. */
struct softib_account {
	__u64 sent;		/* attempts, repeats included */
	__u64 answered;
	__u64 timed_out;
	__u64 failed;		/* could not be sent, as when a cable has just gone */
	__u32 outstanding;	/* accepted, and none of the three yet */
	__u32 on_the_wire;	/* those of them that have been sent */
};

#define SOFTIB_MANAGER_EMBEDDED 1
#define SOFTIB_MANAGER_MASTER 2		/* an outside one, whose port names it as its manager */
#define SOFTIB_MANAGER_STANDBY 3	/* any other outside one */

/* A subnet manager, at a port that has a link. The embedded one has an entry for each subnet. */
struct softib_manager_info {
	__be64 port_guid;
	__u32 kind;		/* SOFTIB_MANAGER_* */
	__u32 hca;		/* its id */
	__u32 port;
	__u32 lid;
	__u32 switches;		/* these two are what the embedded one has found, and otherwise zero */
	__u32 adapter_ports;
};

#define SOFTIB_SM_ENABLED 1	/* the module parameter subnet_manager */
#define SOFTIB_SM_BUSY 2	/* it is at work, or has a change to sweep for */
#define SOFTIB_SM_INCOMPLETE 4	/* its last sweep lacked an answer or memory, or gave way */

struct softib_sm_status {
	__u32 version;		/* in: as in struct softib_list_hcas */
	__u32 count;		/* in: room in managers; out: how many there are, which may be more */
	__aligned_u64 managers;	/* address of an array of struct softib_manager_info */
	__u64 flags;		/* SOFTIB_SM_*; this and the rest are only written */
	__u64 sweeps;		/* that have ended */
	__u64 last_sweep_ns;	/* how long it took */
	__u64 last_sweep_end_ns;	/* on CLOCK_MONOTONIC */
	struct softib_account smps;	/* of the embedded manager */
	struct softib_account traps;	/* of all nodes */
};

#define SOFTIB_IOCTL_SM_STATUS _IOWR(SOFTIB_IOCTL_TYPE, 0xf2, struct softib_sm_status)

/*
 * Starts a sweep, and does not wait for it. There is no argument. It needs CAP_NET_ADMIN, and fails
 * with EOPNOTSUPP if the embedded manager is off.
 */
#define SOFTIB_IOCTL_SM_SWEEP _IO(SOFTIB_IOCTL_TYPE, 0xf3)

/* What a queue pair or an HCA has done since it was made. Bytes are from BTH to ICRC. */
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
	__u32 hca;		/* in: its id, or the call fails with ENODEV */
	__u32 reserved;
	struct softib_traffic total;	/* out: of all ports, and of queue pairs that are gone too */
};

#define SOFTIB_IOCTL_LIST_QPS _IOWR(SOFTIB_IOCTL_TYPE, 0xf4, struct softib_list_qps)

/*
 * Registrations: a capture or a fault rule on one HCA. They need CAP_NET_ADMIN in the initial user
 * namespace (EPERM). A file makes at most one (EBUSY), and read() and poll() are then about that,
 * and no longer about events. It ends with SOFTIB_IOCTL_STOP, with the file or with the HCA. After
 * the end poll() reports POLLHUP, and read() returns the remaining packets and then zero, or ENODEV
 * if the HCA has left.
 */
#define SOFTIB_MAX_CAPTURES 8	/* on one HCA; one more gives ENOSPC */
#define SOFTIB_MAX_RULES 32	/* likewise */

#define SOFTIB_ONE_QP 1		/* only for the HCA's own queue pair with the number in "qp" */
#define SOFTIB_RECEIVED 2	/* for what arrives, and not for what leaves */
#define SOFTIB_BY_CHANCE 4	/* "probability" and "seed" count */
#define SOFTIB_AT_ONCE 8	/* the fault happens during the call, and waits for no packet */

#define SOFTIB_MIN_BUFFER 0x10000
#define SOFTIB_MAX_BUFFER 0x10000000

struct softib_capture {
	__u32 version;		/* as in struct softib_list_hcas */
	__u32 hca;		/* its id, or the call fails with ENODEV */
	__u32 flags;		/* SOFTIB_ONE_QP or zero */
	__u32 qp;
	__u32 snaplen;		/* the most bytes to keep of a packet; zero for all */
	__u32 buffer_size;	/* in bytes, within the limits above */
};

#define SOFTIB_IOCTL_CAPTURE _IOW(SOFTIB_IOCTL_TYPE, 0xf5, struct softib_capture)

#define SOFTIB_PACKET_RECEIVED 1	/* otherwise sent; one from a port to itself shows only as sent */
#define SOFTIB_PACKET_NO_ICRC 2		/* its link skips the CRC: the field is zero, or else corrupt */

/*
 * read() returns whole records: this, "captured" bytes of the packet, and zeros up to a multiple of
 * eight. A packet runs from its IP header or its LRH to its ICRC. Its IP and UDP checksums mean
 * nothing. If not even one record fits, read() fails with EINVAL.
 */
struct softib_packet {
	__u64 time_ns;		/* on CLOCK_REALTIME */
	__u64 lost;		/* packets that the capture has missed before this one, in all */
	__u16 length;
	__u16 captured;
	__u16 port;
	__u16 flags;		/* SOFTIB_PACKET_* */
};

/* Each says what its rule counts, and what it makes of "value" and "duration_ns". */
enum softib_fault {
	/* Packets. */
	SOFTIB_FAULT_DROP = 1,
	SOFTIB_FAULT_DUPLICATE = 2,
	SOFTIB_FAULT_DELAY = 3,		/* by the duration, which is at most 60 s */
	SOFTIB_FAULT_REORDER = 4,	/* the duration, or 10 ms, limits the wait to be overtaken */
	SOFTIB_FAULT_CORRUPT = 5,
	/* RC request packets that arrive in their turn. The responder answers with that NAK. */
	SOFTIB_FAULT_RNR_NAK = 6,
	SOFTIB_FAULT_REMOTE_ACCESS = 7,
	SOFTIB_FAULT_REMOTE_OPERATION = 8,
	SOFTIB_FAULT_INVALID_REQUEST = 9,
	/* Send requests, or receives. The value is an enum ibv_wc_status. */
	SOFTIB_FAULT_COMPLETION = 10,
	/* Packets of queue pairs other than 0 and 1. Only these four can be SOFTIB_AT_ONCE. */
	SOFTIB_FAULT_QP_FATAL = 11,
	SOFTIB_FAULT_CQ_OVERRUN = 12,	/* of the send queue's CQ, or of the receive queue's */
	SOFTIB_FAULT_PORT_DOWN = 13,	/* the value is the port; no duration is until the end */
	SOFTIB_FAULT_DEVICE_FATAL = 14,
	/* Creations. The value is an errno. */
	SOFTIB_FAULT_CREATE_QP = 15,
	SOFTIB_FAULT_CREATE_CQ = 16,
	SOFTIB_FAULT_CREATE_MR = 17,
	/* SMPs that are to be sent, and their replies. */
	SOFTIB_FAULT_SMP_SEND = 18,
	SOFTIB_FAULT_SMP_REPLY = 19,
};

#define SOFTIB_CAUSE_MAX 96

/* What a fault does not use must be zero. A rule whose selectors are zero always fires. */
struct softib_rule {
	__u32 version;		/* as in struct softib_list_hcas */
	__u32 hca;		/* its id, or the call fails with ENODEV */
	__u32 fault;		/* enum softib_fault */
	__u32 flags;
	__u32 qp;
	__u32 value;
	__u64 duration_ns;
	__u64 opcodes[4];	/* bit N % 64 of word N / 64 selects the BTH opcode N */
	__u64 after;		/* so many pass first */
	__u64 every;		/* then only the last of each so many is picked */
	__u64 probability;	/* and that only by this chance, in billionths */
	__u64 seed;
	__u64 count;		/* it fires at most so often */
	__u8 cause[SOFTIB_CAUSE_MAX];	/* out: why the rule was refused with EINVAL; ends with NUL */
};

#define SOFTIB_IOCTL_INJECT _IOWR(SOFTIB_IOCTL_TYPE, 0xf6, struct softib_rule)

#define SOFTIB_STATE_RUNNING 0
#define SOFTIB_STATE_STOPPED 1
#define SOFTIB_STATE_HCA_LEFT 2

struct softib_progress {
	__u64 seen;		/* what the selectors for queue pair and opcode have let through */
	__u64 hits;		/* times that the rule has fired, or packets that were captured */
	__u64 lost;		/* packets that the capture has missed */
	__u64 state;		/* SOFTIB_STATE_* */
};

/*
 * Both fail with ENOENT if the file has made no registration, and work even on a dead file. When
 * STOP returns, the packets that the rule held have gone on, and its port is no longer kept down.
 */
#define SOFTIB_IOCTL_PROGRESS _IOR(SOFTIB_IOCTL_TYPE, 0xf7, struct softib_progress)
#define SOFTIB_IOCTL_STOP _IO(SOFTIB_IOCTL_TYPE, 0xf8)

#define SOFTIB_EVENT_HCA_ARRIVED 1
#define SOFTIB_EVENT_HCA_REMOVED 2
#define SOFTIB_EVENT_OVERFLOW 3	/* events were lost here, so list the HCAs again; hca is zero */
#define SOFTIB_EVENT_PORT_ACTIVE 4	/* the port carries data now */
#define SOFTIB_EVENT_PORT_DOWN 5	/* it no longer does */

struct softib_event {
	__u32 kind;		/* SOFTIB_EVENT_* */
	union {
		__u32 port;	/* its number in a port event, and otherwise zero */
		__u32 reserved;
	};
	struct softib_hca_info hca;
};

#endif /* _UAPI_SOFTIB_H */
