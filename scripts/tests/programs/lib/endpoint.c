// SPDX-License-Identifier: GPL-2.0
#include "endpoint.h"

#include <stdlib.h>

static struct ibv_cq *create_cq(struct endpoint *endpoint)
{
	struct ibv_context *context = endpoint->host->context;
	struct ibv_cq_init_attr_ex attr = {
		.cqe = endpoint->options.cq_size,
		.channel = endpoint->channel,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = endpoint->options.cq_flags,
	};

	if (attr.flags)
		return ibv_cq_ex_to_cq(CHECK_PTR(ibv_create_cq_ex(context, &attr)));
	return CHECK_PTR(ibv_create_cq(context, attr.cqe, NULL, attr.channel, 0));
}

static struct ibv_qp *create_qp(struct endpoint *endpoint)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = endpoint->options.type,
		.send_cq = endpoint->send_cq,
		.recv_cq = endpoint->recv_cq,
		.srq = endpoint->options.srq,
		.cap = endpoint->options.cap,
		.sq_sig_all = endpoint->options.signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = endpoint->host->pd,
	};
	struct ibv_qp *qp;

	if (endpoint->options.extended) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
				      IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
				      IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
				      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
				      IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE;
	}
	qp = CHECK_PTR(ibv_create_qp_ex(endpoint->host->context, &attr));
	endpoint->options.cap = attr.cap;
	return qp;
}

struct endpoint *endpoint_create(struct host *host, const struct endpoint_options *options)
{
	struct endpoint *endpoint = CHECK_PTR(calloc(1, sizeof(*endpoint)));

	endpoint->host = host;
	endpoint->options = *options;
	endpoint->channel = CHECK_PTR(ibv_create_comp_channel(host->context));
	endpoint->send_cq = create_cq(endpoint);
	endpoint->recv_cq = create_cq(endpoint);
	endpoint->qp = create_qp(endpoint);
	endpoint->buffer = BUFFER(host, options->buffer_size);
	return endpoint;
}

void endpoint_destroy_queues(struct endpoint *endpoint)
{
	CHECK_EQ(ibv_destroy_qp(endpoint->qp), 0);
	CHECK_EQ(ibv_destroy_cq(endpoint->send_cq), 0);
	CHECK_EQ(ibv_destroy_cq(endpoint->recv_cq), 0);
}

void endpoint_aim(struct endpoint *endpoint, const struct host *remote, uint32_t remote_qpn)
{
	endpoint->path = host_path(endpoint->host, remote);
	endpoint->remote_qpn = remote_qpn;
	if (endpoint->options.type == IBV_QPT_UD) {
		host_enter(endpoint->host);
		endpoint->ah = CHECK_PTR(ibv_create_ah(endpoint->host->pd, &endpoint->path));
	}
}

static int required_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool rc = type == IBV_QPT_RC, ud = type == IBV_QPT_UD;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return (ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	case IBV_QPS_RTS:
		return IBV_QP_SQ_PSN | (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					     IBV_QP_MAX_QP_RD_ATOMIC : 0);
	default:
		return 0;
	}
}

struct transition endpoint_transition(const struct endpoint *endpoint, enum ibv_qp_state state)
{
	const struct endpoint_options *options = &endpoint->options;

	return (struct transition){
		.mask = IBV_QP_STATE | required_attributes(options->type, state),
		.attr = {
			.qp_state = state,
			.port_num = PORT,
			.pkey_index = options->pkey_index,
			.qp_access_flags = options->access,
			.qkey = QKEY,
			.ah_attr = endpoint->path,
			.path_mtu = options->mtu,
			.dest_qp_num = endpoint->remote_qpn,
			.rq_psn = options->psn,
			.sq_psn = options->psn,
			.max_dest_rd_atomic = options->rd_atomic,
			.max_rd_atomic = options->rd_atomic,
			.min_rnr_timer = options->min_rnr_timer,
			.timeout = options->timeout,
			.retry_cnt = options->retry_cnt,
			.rnr_retry = options->rnr_retry,
		},
	};
}

int endpoint_try(struct endpoint *endpoint, struct transition transition)
{
	host_enter(endpoint->host);
	return ibv_modify_qp(endpoint->qp, &transition.attr, transition.mask);
}

void endpoint_move(struct endpoint *endpoint, enum ibv_qp_state state)
{
	CHECK_EQ(endpoint_try(endpoint, endpoint_transition(endpoint, state)), 0);
}

void endpoint_advance(struct endpoint *endpoint, enum ibv_qp_state last)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++)
		endpoint_move(endpoint, state);
}

void endpoint_drain(struct endpoint *endpoint)
{
	struct transition drain = {
		.attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 },
		.mask = IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY,
	};

	CHECK_EQ(endpoint_try(endpoint, drain), 0);
}

void endpoint_resume(struct endpoint *endpoint)
{
	struct transition resume = { .attr.qp_state = IBV_QPS_RTS, .mask = IBV_QP_STATE };

	CHECK_EQ(endpoint_try(endpoint, resume), 0);
}

struct ibv_qp_attr endpoint_query(const struct endpoint *endpoint)
{
	struct ibv_qp_init_attr init_attr;
	struct ibv_qp_attr attr;

	CHECK_EQ(ibv_query_qp(endpoint->qp, &attr, ALL_QP_ATTRIBUTES, &init_attr), 0);
	return attr;
}

enum ibv_qp_state endpoint_state(const struct endpoint *endpoint)
{
	return endpoint_query(endpoint).qp_state;
}

struct pair pair_aim(struct endpoint *requester, struct endpoint *responder)
{
	endpoint_aim(requester, responder->host, responder->qp->qp_num);
	endpoint_aim(responder, requester->host, requester->qp->qp_num);
	return (struct pair){ requester, responder };
}

static struct pair pair_start(struct pair pair)
{
	endpoint_advance(pair.requester, IBV_QPS_RTS);
	endpoint_advance(pair.responder, IBV_QPS_RTS);
	return pair;
}

struct pair pair_connect(struct endpoint *requester, struct endpoint *responder)
{
	return pair_start(pair_aim(requester, responder));
}

struct pair pair_create(const struct endpoint_options *options)
{
	struct endpoint *requester = endpoint_create(host_a(), options);

	return pair_aim(requester, endpoint_create(host_b(), options));
}

struct pair pair_open(const struct endpoint_options *options)
{
	return pair_start(pair_create(options));
}

void pair_reset(struct pair pair)
{
	/* Packets of the old connection may still be on their way, so leave its PSNs behind. */
	uint32_t psn = (pair.requester->options.psn + 0x10000) & PSN_MASK;

	endpoint_move(pair.requester, IBV_QPS_RESET);
	endpoint_move(pair.responder, IBV_QPS_RESET);
	pair.requester->options.psn = psn;
	pair.responder->options.psn = psn;
}

void pair_reconnect(struct pair pair)
{
	pair_reset(pair);
	pair_start(pair);
}

void pair_verify(struct pair pair)
{
	buffer_verify(pair.requester->buffer);
	buffer_verify(pair.responder->buffer);
}
