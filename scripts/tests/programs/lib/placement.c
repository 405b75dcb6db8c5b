// SPDX-License-Identifier: GPL-2.0
#include "placement.h"

#include "transfer.h"

static struct ibv_qp_ex *start_request(struct endpoint *endpoint)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(endpoint->qp);

	ibv_wr_start(qp);
	qp->wr_id = 0;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

void post_flush(struct endpoint *endpoint, const struct span *target, enum ibv_placement_type type,
		enum ibv_selectivity_level level)
{
	struct ibv_qp_ex *qp = start_request(endpoint);

	ibv_wr_flush(qp, target->buffer->rkey, target->buffer->iova + target->offset,
		     target->length, type, level);
	CHECK_EQ(ibv_wr_complete(qp), 0);
}

void post_atomic_write(struct endpoint *endpoint, const struct span *target, uint64_t value)
{
	struct ibv_qp_ex *qp = start_request(endpoint);

	ibv_wr_atomic_write(qp, target->buffer->rkey, target->buffer->iova + target->offset,
			    &value);
	CHECK_EQ(ibv_wr_complete(qp), 0);
}

void check_write_and_flush(struct pair pair, struct buffer *region, size_t size,
			   enum ibv_placement_type type)
{
	static const enum ibv_selectivity_level levels[] = { IBV_FLUSH_RANGE, IBV_FLUSH_MR };
	/* Many packets long, though a FLUSH takes one PSN whatever its length. */
	const struct span *source = SPAN(pair.requester->buffer, 0, size - 1);
	const struct span *target = SPAN(region, 1, size - 1);

	FOR_EACH(level, levels) {
		describe("level %d", *level);
		spans_scramble(source);
		POST(pair.requester, IBV_WR_RDMA_WRITE, .local = source, .remote = target,
		     .unsignaled = true);
		post_flush(pair.requester, target, type, *level);
		CHECK_EQ(expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS).opcode,
			 IBV_WC_FLUSH);
		model_copy(target, source);
		buffer_verify(region);
		expect_working(pair);
	}
}
