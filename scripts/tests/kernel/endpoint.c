// SPDX-License-Identifier: GPL-2.0
#include "endpoint.h"

#include <linux/random.h>
#include <rdma/ib_cache.h>

static void note_event(struct ib_event *event, void *context)
{
	struct endpoint *endpoint = context;

	set_bit(event->event, &endpoint->events);
}

struct ib_qp_init_attr qp_attributes(struct endpoint *endpoint, const struct options *options)
{
	return (struct ib_qp_init_attr){
		.qp_type = IB_QPT_RC,
		.event_handler = note_event,
		.qp_context = endpoint,
		.send_cq = endpoint->cq,
		.recv_cq = endpoint->cq,
		.srq = options->srq,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = {
			/* Draining takes an entry. */
			.max_send_wr = DEPTH + 1,
			.max_recv_wr = DEPTH + 1,
			.max_send_sge = 2,
			.max_recv_sge = 1,
			.max_inline_data = options->inline_size,
		},
	};
}

static struct endpoint *endpoint_create(struct host *host, const struct options *options)
{
	struct endpoint *endpoint = CHECK_PTR(kzalloc(sizeof(*endpoint), GFP_KERNEL));
	struct ib_qp_init_attr attr;

	endpoint->host = host;
	endpoint->buffer = CHECK_PTR(kmalloc(BUFFER_SIZE, GFP_KERNEL));
	get_random_bytes(endpoint->buffer, BUFFER_SIZE);
	endpoint->cq = CHECK_PTR(ib_alloc_cq(host->device, NULL, 2 * (DEPTH + 1), options->vector,
					     options->context));
	attr = qp_attributes(endpoint, options);
	endpoint->qp = CHECK_PTR(ib_create_qp(host->pd, &attr));
	return endpoint;
}

static struct rdma_ah_attr path(const struct host *from, const struct host *to)
{
	struct rdma_ah_attr attr = { .type = rdma_ah_find_type(from->device, PORT), .port_num = PORT };
	struct ib_port_attr port;
	union ib_gid gid;

	CHECK_EQ(ib_query_port(to->device, PORT, &port), 0);
	rdma_ah_set_dlid(&attr, port.lid);
	CHECK_EQ(rdma_query_gid(to->device, PORT, to->gid_index, &gid), 0);
	rdma_ah_set_grh(&attr, &gid, 0, from->gid_index, 64, 0);
	return attr;
}

static void endpoint_connect(struct endpoint *endpoint, const struct endpoint *remote,
			     const struct options *options)
{
	static const int masks[] = {
		[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
		[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			       IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
		[IB_QPS_RTS] = IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
			       IB_QP_MAX_QP_RD_ATOMIC,
	};
	struct ib_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = path(endpoint->host, remote->host),
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = remote->qp->qp_num,
		.max_dest_rd_atomic = 4,
		.max_rd_atomic = 4,
		.min_rnr_timer = IB_RNR_TIMER_001_28,
		.timeout = 16,
		.retry_cnt = 7,
		.rnr_retry = options->no_rnr_retry ? 0 : 7,
	};

	for (attr.qp_state = IB_QPS_INIT; attr.qp_state <= IB_QPS_RTS; attr.qp_state++)
		CHECK_EQ(ib_modify_qp(endpoint->qp, &attr, IB_QP_STATE | masks[attr.qp_state]), 0);
}

struct pair pair_open(const struct options *options)
{
	struct options requester = *options;
	struct pair pair;

	requester.srq = NULL;
	pair.requester = endpoint_create(&host_a, &requester);
	pair.responder = endpoint_create(&host_b, options);
	endpoint_connect(pair.requester, pair.responder, options);
	endpoint_connect(pair.responder, pair.requester, options);
	return pair;
}

static void endpoint_destroy(struct endpoint *endpoint)
{
	CHECK_EQ(ib_destroy_qp(endpoint->qp), 0);
	ib_free_cq(endpoint->cq);
	kfree(endpoint->buffer);
	kfree(endpoint);
}

void pair_close(struct pair pair)
{
	endpoint_destroy(pair.requester);
	endpoint_destroy(pair.responder);
}

static void record(struct ib_cq *cq, struct ib_wc *wc)
{
	struct outcome *outcome = container_of(wc->wr_cqe, struct outcome, cqe);

	outcome->wc = *wc;
	outcome->cpu = raw_smp_processor_id();
	outcome->task = current;
	outcome->in_softirq = in_serving_softirq();
	outcome->in_work = current_work();
	smp_store_release(&outcome->done, true);
}

struct ib_cqe *outcome_init(struct outcome *outcome)
{
	*outcome = (struct outcome){ .cqe.done = record };
	return &outcome->cqe;
}

static bool is_done(struct endpoint *endpoint, struct outcome *outcome)
{
	if (endpoint->cq->poll_ctx == IB_POLL_DIRECT)
		ib_process_cq_direct(endpoint->cq, -1);
	return smp_load_acquire(&outcome->done);
}

void expect_outcome(struct endpoint *endpoint, struct outcome *outcome, enum ib_wc_status status)
{
	WAIT_UNTIL(is_done(endpoint, outcome));
	CHECK_EQ(outcome->wc.status, status);
	CHECK(outcome->wc.qp == endpoint->qp);
}

/* A software device's DMA addresses are the kernel's own, and need no unmapping. */
struct ib_sge local_sge(const struct endpoint *endpoint, const void *address, u32 length)
{
	return (struct ib_sge){ (uintptr_t)address, length, endpoint->host->pd->local_dma_lkey };
}

int post_request(struct endpoint *endpoint, struct ib_send_wr *wr, struct outcome *outcome)
{
	wr->wr_cqe = outcome_init(outcome);
	wr->send_flags |= IB_SEND_SIGNALED;
	return ib_post_send(endpoint->qp, wr, NULL);
}

int post_send(struct endpoint *endpoint, struct ib_sge sge, struct outcome *outcome)
{
	struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	return post_request(endpoint, &wr, outcome);
}

int post_receive(struct endpoint *endpoint, struct ib_sge sge, struct outcome *outcome)
{
	struct ib_recv_wr wr = { .wr_cqe = outcome_init(outcome), .sg_list = &sge, .num_sge = 1 };

	if (endpoint->qp->srq)
		return ib_post_srq_recv(endpoint->qp->srq, &wr, NULL);
	return ib_post_recv(endpoint->qp, &wr, NULL);
}

void execute(struct endpoint *endpoint, struct ib_send_wr *wr, enum ib_wc_status status)
{
	/* Not on the stack, which a failed check frees. */
	static struct outcome outcome;

	CHECK_EQ(post_request(endpoint, wr, &outcome), 0);
	expect_outcome(endpoint, &outcome, status);
}
