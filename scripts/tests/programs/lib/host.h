/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The two hosts of a test, each an RDMA device with an address in a network namespace. One process
 * drives both. They come from the options "a" and "b", each NAMESPACE,NETDEV,DEVICE,ADDRESS.
 * The initial namespace is "-". On InfiniBand, an IPv6 address only asks for global route headers.
 */
#ifndef HOST_H
#define HOST_H

#include <infiniband/verbs.h>

#include "check.h"

#define PORT 1

struct host {
	char netdev[16];
	int netns_fd;
	struct ibv_context *context;
	struct ibv_pd *pd;
	bool ipv6;
	union ibv_gid gid;
	int gid_index;
	/* Zero on RoCE. */
	uint16_t lid;
};

struct host *host_a(void);
struct host *host_b(void);

/* Moves the calling thread into the host's network namespace, unless it is unprivileged. */
void host_enter(const struct host *host);

/* Returns to the initial network namespace, and no longer keeps the host's alive. */
void host_leave(struct host *host);

/* The same device and address, with a protection domain of its own. */
struct host *host_with_new_pd(const struct host *host);

struct ibv_ah_attr host_path(const struct host *from, const struct host *to);
struct ibv_device_attr host_device_attr(const struct host *host);
struct ibv_port_attr host_port_attr(const struct host *host);
uint64_t host_counter(const struct host *host, const char *name);

/* Waits for the counter to reach the value, which it must not pass. */
void expect_counter(const struct host *host, const char *name, uint64_t value);

/* "element" is the QP or CQ that the event must name, or NULL for an event of the port. */
void expect_async_event(const struct host *host, enum ibv_event_type type, const void *element);
void expect_no_async_event(const struct host *host);

#endif /* HOST_H */
