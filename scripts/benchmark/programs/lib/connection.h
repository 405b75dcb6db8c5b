/* SPDX-License-Identifier: GPL-2.0 */
/* RC queue pairs that share a completion queue and a region, set up as perftest sets up its own. */
#ifndef CONNECTION_H
#define CONNECTION_H

#include "endpoint.h"

/* What the queue pairs on one host share. */
struct side {
	struct host *host;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	enum ibv_mtu mtu;
	/* Of each send queue and each receive queue. */
	unsigned int depth;
};

struct connection {
	struct ibv_qp *a;
	struct ibv_qp *b;
};

/* The region is one message long. */
struct side side_open(struct host *host, size_t size, unsigned int depth, unsigned int qps);
struct ibv_qp *side_create_qp(const struct side *side);

/* From RESET to RTS. The caller must be in the side's namespace. */
void side_connect_qp(const struct side *side, struct ibv_qp *qp, const struct side *remote,
		     uint32_t remote_qpn);

struct connection connection_open(const struct side *a, const struct side *b);

/* These move the whole of the side's region. */
void post_message(struct ibv_qp *qp, const struct side *from, const struct side *to,
		  enum ibv_wr_opcode opcode, uint64_t id, bool signaled);
void post_buffer(struct ibv_qp *qp, const struct side *side);

/* Sleeps rather than spins until there is a completion. */
struct ibv_wc any_completion(const struct side *side);

/* The same, for one that must be successful. */
struct ibv_wc next_completion(const struct side *side);

#endif /* CONNECTION_H */
