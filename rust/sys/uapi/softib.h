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
