// SPDX-License-Identifier: GPL-2.0
#include "placement.h"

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
