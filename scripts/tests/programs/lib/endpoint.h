/* SPDX-License-Identifier: GPL-2.0 */
/* A queue pair with its completion queues and a buffer, and the steps that connect it. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include "buffer.h"

#define MAX_SGE 32
#define MAX_INLINE 512
#define MAX_RD_ATOMIC 128
#define PSN_MASK 0xffffff
#define ALL_QP_ATTRIBUTES (2 * IBV_QP_DEST_QPN - 1)
#define QKEY 0x11223344
#define NEVER_TIME_OUT 0
#define ENDLESS_RNR_RETRY 7

struct endpoint_options {
	enum ibv_qp_type type;
	struct ibv_qp_cap cap;
	/* If set, post_receive() posts there. */
	struct ibv_srq *srq;
	int cq_size;
	uint32_t cq_flags;
	size_t buffer_size;
	bool signal_all;
	/* Post with the ibv_wr_*() interface. */
	bool extended;
	enum ibv_mtu mtu;
	/* The first PSN, in both directions. */
	uint32_t psn;
	unsigned int access;
	uint16_t pkey_index;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t min_rnr_timer;
	uint8_t rd_atomic;
};

/* The defaults, overridden by the arguments. Every case of some length crosses the PSN wrap. */
#define OPTIONS(...) (&(const struct endpoint_options){				\
	.type = IBV_QPT_RC,							\
	.cap.max_send_wr = 64,							\
	.cap.max_recv_wr = 64,							\
	.cap.max_send_sge = 4,							\
	.cap.max_recv_sge = 4,							\
	.cq_size = 128,								\
	.buffer_size = 16 * KIB,						\
	.mtu = IBV_MTU_1024,							\
	.psn = PSN_MASK - 2,							\
	.access = REMOTE_ACCESS,						\
	.timeout = 16,								\
	.retry_cnt = 7,								\
	.rnr_retry = ENDLESS_RNR_RETRY,						\
	.min_rnr_timer = 14,							\
	.rd_atomic = 16,							\
	__VA_ARGS__								\
})

struct endpoint {
	struct host *host;
	struct endpoint_options options;
	struct ibv_qp *qp;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct buffer *buffer;
	/* The other end. UD sends go there too, through "ah". */
	struct ibv_ah_attr path;
	uint32_t remote_qpn;
	struct ibv_ah *ah;
};

/* The arguments of ibv_modify_qp(). */
struct transition {
	struct ibv_qp_attr attr;
	int mask;
};

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
	return 128 << mtu;
}

/* Leaves the QP in the RESET state. */
struct endpoint *endpoint_create(struct host *host, const struct endpoint_options *options);

/* Destroys the QP and the completion queues. */
void endpoint_destroy_queues(struct endpoint *endpoint);
void endpoint_aim(struct endpoint *endpoint, const struct host *remote, uint32_t remote_qpn);

/* The required attributes for entering the state, for INIT, RTR and RTS from the one before. */
struct transition endpoint_transition(const struct endpoint *endpoint, enum ibv_qp_state state);
int endpoint_try(struct endpoint *endpoint, struct transition transition);
void endpoint_move(struct endpoint *endpoint, enum ibv_qp_state state);

/* From RESET, through each state up to "last", which is at most RTS. */
void endpoint_advance(struct endpoint *endpoint, enum ibv_qp_state last);

/* From RTS to SQD, asking for the event that says when it has drained. */
void endpoint_drain(struct endpoint *endpoint);

/* Back to RTS from SQD or SQE. */
void endpoint_resume(struct endpoint *endpoint);
struct ibv_qp_attr endpoint_query(const struct endpoint *endpoint);
enum ibv_qp_state endpoint_state(const struct endpoint *endpoint);

/* Two endpoints aimed at each other. */
struct pair {
	struct endpoint *requester;
	struct endpoint *responder;
};

struct pair pair_aim(struct endpoint *requester, struct endpoint *responder);
struct pair pair_connect(struct endpoint *requester, struct endpoint *responder);

/* From host A to host B, in the RESET state and in RTS. */
struct pair pair_create(const struct endpoint_options *options);
struct pair pair_open(const struct endpoint_options *options);

/* Resets both QPs, and gives them a new PSN. */
void pair_reset(struct pair pair);
/* That, and connects them again. */
void pair_reconnect(struct pair pair);
void pair_verify(struct pair pair);

#endif /* ENDPOINT_H */
