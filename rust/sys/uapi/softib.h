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
