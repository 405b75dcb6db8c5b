// SPDX-License-Identifier: GPL-2.0
#include "work.h"

#include <inttypes.h>

bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

bool has_immediate(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

int fill_sges(struct ibv_sge sges[MAX_SGE], const struct span *spans)
{
	int count = 0;

	FOR_EACH_SPAN(span, spans) {
		CHECK(count < MAX_SGE);
		sges[count++] = (struct ibv_sge){
			.addr = span->buffer->iova + span->offset,
			.length = span->length,
			.lkey = span->buffer->lkey,
		};
	}
	return count;
}

static void set_destination(struct ibv_send_wr *wr, const struct endpoint *endpoint,
			    const struct request *request)
{
	const struct span *remote = request->remote;
	uint64_t address = remote ? remote->buffer->iova + remote->offset : 0;
	uint32_t rkey = remote ? remote->buffer->rkey : 0;

	if (endpoint->options.type == IBV_QPT_UD) {
		wr->wr.ud.ah = endpoint->ah;
		wr->wr.ud.remote_qpn = endpoint->remote_qpn;
		wr->wr.ud.remote_qkey = request->qkey ?: QKEY;
	} else if (is_atomic(request->opcode)) {
		wr->wr.atomic.remote_addr = address;
		wr->wr.atomic.rkey = rkey;
		wr->wr.atomic.compare_add = request->compare_add;
		wr->wr.atomic.swap = request->swap;
	} else {
		wr->wr.rdma.remote_addr = address;
		wr->wr.rdma.rkey = rkey;
	}
}

static void set_extended_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	uint64_t address = wr->wr.rdma.remote_addr;
	uint32_t rkey = wr->wr.rdma.rkey;

	switch (wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, rkey, address);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, rkey, address, wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, rkey, address);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					wr->wr.atomic.compare_add);
		break;
	default:
		fail("opcode %d has no extended form here", wr->opcode);
	}
}

static int post_extended(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	/* This interface has no inline flag: the setter alone says so. */
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	set_extended_operation(qp, wr);
	if (wr->send_flags & IBV_SEND_INLINE) {
		CHECK_EQ(wr->num_sge, 1);
		ibv_wr_set_inline_data(qp, (void *)wr->sg_list->addr, wr->sg_list->length);
	} else {
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	}
	return ibv_wr_complete(qp);
}

int try_post_request(struct endpoint *endpoint, const struct request *request)
{
	struct ibv_sge sges[MAX_SGE];
	struct ibv_send_wr *rejected, wr = {
		.wr_id = request->id,
		.opcode = request->opcode,
		.send_flags = request->flags | (request->unsignaled ? 0 : IBV_SEND_SIGNALED),
		.imm_data = request->immediate,
		.sg_list = sges,
		.num_sge = fill_sges(sges, request->local),
	};

	set_destination(&wr, endpoint, request);
	if (endpoint->options.extended)
		return post_extended(ibv_qp_to_qp_ex(endpoint->qp), &wr);
	return ibv_post_send(endpoint->qp, &wr, &rejected);
}

void post_request(struct endpoint *endpoint, const struct request *request)
{
	CHECK_EQ(try_post_request(endpoint, request), 0);
}

void post_receive(struct endpoint *endpoint, uint64_t id, const struct span *spans)
{
	struct ibv_sge sges[MAX_SGE];
	struct ibv_recv_wr *rejected, wr = {
		.wr_id = id,
		.sg_list = sges,
		.num_sge = fill_sges(sges, spans),
	};

	if (endpoint->options.srq)
		CHECK_EQ(ibv_post_srq_recv(endpoint->options.srq, &wr, &rejected), 0);
	else
		CHECK_EQ(ibv_post_recv(endpoint->qp, &wr, &rejected), 0);
}

void post_window_bind(struct endpoint *endpoint, struct ibv_mw *mw, struct ibv_mw_bind_info info)
{
	if (mw->type == IBV_MW_TYPE_1) {
		struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = info };

		CHECK_EQ(ibv_bind_mw(endpoint->qp, mw, &bind), 0);
	} else {
		struct ibv_send_wr *rejected, wr = {
			.opcode = IBV_WR_BIND_MW,
			.send_flags = IBV_SEND_SIGNALED,
			.bind_mw = { .mw = mw, .rkey = ibv_inc_rkey(mw->rkey), .bind_info = info },
		};

		CHECK_EQ(ibv_post_send(endpoint->qp, &wr, &rejected), 0);
		mw->rkey = wr.bind_mw.rkey;
	}
}

static struct ibv_wc expect_completion(const struct endpoint *endpoint, struct ibv_cq *cq,
				       uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	WAIT_UNTIL(CHECK_SYS(ibv_poll_cq(cq, 1, &wc)));
	if (wc.wr_id != id || wc.status != status)
		fail("request %" PRIu64 " completed with \"%s\", expected %" PRIu64 " with \"%s\"",
		     wc.wr_id, ibv_wc_status_str(wc.status), id, ibv_wc_status_str(status));
	CHECK_EQ(wc.qp_num, endpoint->qp->qp_num);
	return wc;
}

struct ibv_wc expect_send_completion(const struct endpoint *endpoint, uint64_t id,
				     enum ibv_wc_status status)
{
	return expect_completion(endpoint, endpoint->send_cq, id, status);
}

struct ibv_wc expect_receive_completion(const struct endpoint *endpoint, uint64_t id,
					enum ibv_wc_status status)
{
	return expect_completion(endpoint, endpoint->recv_cq, id, status);
}

void expect_no_completion(const struct endpoint *endpoint)
{
	struct ibv_wc wc;

	if (ibv_poll_cq(endpoint->send_cq, 1, &wc) || ibv_poll_cq(endpoint->recv_cq, 1, &wc))
		fail("request %" PRIu64 " unexpectedly completed with \"%s\"", wc.wr_id,
		     ibv_wc_status_str(wc.status));
}
