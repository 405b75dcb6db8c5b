// SPDX-License-Identifier: GPL-2.0
/* Small messages that are posted back to back, so that the driver may hold some for a burst. */
#include <string.h>

#include "lib/transfer.h"

#define MESSAGES 1000
#define LONGEST 200

static struct pair open_deep_pair(enum ibv_qp_type type)
{
	return pair_open(OPTIONS(.type = type, .cap.max_send_wr = MESSAGES + 1,
				 .buffer_size = MESSAGES * LONGEST));
}

/* Lengths change now and then, which ends a burst. Nothing is signalled. */
static void post_writes(struct pair pair)
{
	static struct ibv_sge sges[MESSAGES];
	struct buffer *from = pair.requester->buffer, *to = pair.responder->buffer;

	for (int i = 0; i < MESSAGES; i++) {
		uint32_t length = 1 + (i / 50 * 37) % LONGEST;

		sges[i] = (struct ibv_sge){ from->iova + i * LONGEST, length, from->lkey };
		model_copy(SPAN(to, i * LONGEST, length), SPAN(from, i * LONGEST, length));
	}
	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_send_wr *bad, request = {
			.opcode = IBV_WR_RDMA_WRITE,
			.sg_list = &sges[i],
			.num_sge = 1,
			.wr.rdma = { to->iova + i * LONGEST, to->rkey },
		};

		CHECK_EQ(ibv_post_send(pair.requester->qp, &request, &bad), 0);
	}
}

static void expect_arrival(struct pair pair)
{
	struct buffer *to = pair.responder->buffer;

	for (int tries = 0; tries < 6000 && memcmp(to->data, to->model, to->size); tries++)
		sleep_ms(10);
	pair_verify(pair);
}

static void expect_arrival_with_no_further_verb(enum ibv_qp_type type)
{
	struct pair pair = open_deep_pair(type);

	post_writes(pair);
	expect_arrival(pair);
}

TEST_CASE(the_tail_of_a_reliable_stream_arrives)
{
	expect_arrival_with_no_further_verb(IBV_QPT_RC);
}

TEST_CASE(the_tail_of_an_unreliable_stream_arrives)
{
	expect_arrival_with_no_further_verb(IBV_QPT_UC);
}

TEST_CASE(a_completion_vouches_for_the_stream_before_it)
{
	struct pair pair = open_deep_pair(IBV_QPT_RC);

	post_writes(pair);
	POST(pair.requester, IBV_WR_RDMA_WRITE, .id = 1);
	expect_send_completion(pair.requester, 1, IBV_WC_SUCCESS);
	pair_verify(pair);
}

TEST_CASE(a_change_of_state_does_not_overtake_the_stream)
{
	struct pair pair = open_deep_pair(IBV_QPT_UC);
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };

	/* After a move the tail may have to wait, and is then rightly flushed. */
	stay_on_this_cpu();
	post_writes(pair);
	CHECK_EQ(ibv_modify_qp(pair.requester->qp, &error, IBV_QP_STATE), 0);
	expect_arrival(pair);
}

TEST_CASE(destruction_in_mid_stream)
{
	for (int round = 0; round < 5; round++) {
		struct pair pair = open_deep_pair(IBV_QPT_RC);

		post_writes(pair);
		CHECK_EQ(ibv_destroy_qp(pair.requester->qp), 0);
	}
}
