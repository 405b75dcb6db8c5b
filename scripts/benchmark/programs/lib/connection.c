// SPDX-License-Identifier: GPL-2.0
#include "connection.h"

#include <stdlib.h>

/* perftest's, about 67 ms. */
#define ACK_TIMEOUT 14

struct side side_open(struct host *host, size_t size, unsigned int depth, unsigned int qps)
{
	struct ibv_comp_channel *channel = CHECK_PTR(ibv_create_comp_channel(host->context));
	void *data = memset(CHECK_PTR(aligned_alloc(PAGE, size)), 0x5a, size);

	return (struct side){
		.host = host,
		.cq = CHECK_PTR(ibv_create_cq(host->context, 2 * depth * qps, NULL, channel, 0)),
		.mr = CHECK_PTR(ibv_reg_mr(host->pd, data, size, FULL_ACCESS)),
		.mtu = host_port_attr(host).active_mtu,
		.depth = depth,
	};
}

struct ibv_qp *side_create_qp(const struct side *side)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.cap.max_send_wr = side->depth,
		.cap.max_recv_wr = side->depth,
		.cap.max_send_sge = 1,
		.cap.max_recv_sge = 1,
	};

	return CHECK_PTR(ibv_create_qp(side->host->pd, &attr));
}

void side_connect_qp(const struct side *side, struct ibv_qp *qp, const struct side *remote,
		     uint32_t remote_qpn)
{
	struct endpoint endpoint = {
		.host = side->host,
		.options = *OPTIONS(.mtu = side->mtu, .timeout = ACK_TIMEOUT),
	};

	endpoint_aim(&endpoint, remote->host, remote_qpn);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct transition transition = endpoint_transition(&endpoint, state);

		CHECK_EQ(ibv_modify_qp(qp, &transition.attr, transition.mask), 0);
	}
}

struct connection connection_open(const struct side *a, const struct side *b)
{
	struct connection connection;

	host_enter(a->host);
	connection.a = side_create_qp(a);
	host_enter(b->host);
	connection.b = side_create_qp(b);
	side_connect_qp(b, connection.b, a, connection.a->qp_num);
	host_enter(a->host);
	side_connect_qp(a, connection.a, b, connection.b->qp_num);
	return connection;
}

static struct ibv_sge whole_region(const struct side *side)
{
	return (struct ibv_sge){ (uintptr_t)side->mr->addr, side->mr->length, side->mr->lkey };
}

void post_message(struct ibv_qp *qp, const struct side *from, const struct side *to,
		  enum ibv_wr_opcode opcode, uint64_t id, bool signaled)
{
	struct ibv_sge sge = whole_region(from);
	struct ibv_send_wr *rejected, wr = {
		.wr_id = id,
		.opcode = opcode,
		.send_flags = signaled ? IBV_SEND_SIGNALED : 0,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { (uintptr_t)to->mr->addr, to->mr->rkey },
	};

	CHECK_EQ(ibv_post_send(qp, &wr, &rejected), 0);
}

void post_buffer(struct ibv_qp *qp, const struct side *side)
{
	struct ibv_sge sge = whole_region(side);
	struct ibv_recv_wr *rejected, wr = { .sg_list = &sge, .num_sge = 1 };

	CHECK_EQ(ibv_post_recv(qp, &wr, &rejected), 0);
}

struct ibv_wc any_completion(const struct side *side)
{
	bool armed = false;
	struct ibv_wc wc;

	while (!CHECK_SYS(ibv_poll_cq(side->cq, 1, &wc))) {
		if (armed) {
			struct ibv_cq *cq;
			void *context;

			CHECK_SYS(ibv_get_cq_event(side->cq->channel, &cq, &context));
			ibv_ack_cq_events(cq, 1);
		} else {
			CHECK_EQ(ibv_req_notify_cq(side->cq, 0), 0);
		}
		armed = !armed;
	}
	return wc;
}

struct ibv_wc next_completion(const struct side *side)
{
	struct ibv_wc wc = any_completion(side);

	if (wc.status != IBV_WC_SUCCESS)
		fail("a request completed with \"%s\"", ibv_wc_status_str(wc.status));
	return wc;
}
