// SPDX-License-Identifier: GPL-2.0
/* A peer that knows some keys or queue pair numbers learns nothing about the next. */
#include <stdlib.h>

#include "lib/transfer.h"

#define KEYS 400
/* Six standard deviations. */
#define TOLERANCE 60

/* Each bit is set half the time, in the keys and in the step from each to the next. */
static void expect_unpredictable(uint32_t (*new_key)(void), int bits)
{
	int set[32] = { 0 }, stepped[32] = { 0 };
	uint32_t previous = new_key();

	for (int i = 0; i < KEYS; i++) {
		uint32_t key = new_key();

		for (int bit = 0; bit < 32; bit++) {
			set[bit] += key >> bit & 1;
			stepped[bit] += (key - previous) >> bit & 1;
		}
		previous = key;
	}
	for (int bit = 0; bit < bits; bit++) {
		describe("bit %d", bit);
		CHECK_LE(abs(set[bit] - KEYS / 2), TOLERANCE);
		CHECK_LE(abs(stepped[bit] - KEYS / 2), TOLERANCE);
	}
}

static uint32_t region_key(void)
{
	static uint64_t word;

	return CHECK_PTR(ibv_reg_mr(host_a()->pd, &word, sizeof(word), FULL_ACCESS))->rkey;
}

static uint32_t window_key(void)
{
	return CHECK_PTR(ibv_alloc_mw(host_a()->pd, IBV_MW_TYPE_2))->rkey;
}

TEST_CASE(of_regions)
{
	expect_unpredictable(region_key, 32);
}

TEST_CASE(of_windows)
{
	expect_unpredictable(window_key, 32);
}

static uint32_t number_of_a_brief_queue_pair(void)
{
	static struct ibv_cq *cq;
	struct ibv_qp *qp;
	uint32_t number;

	if (!cq)
		cq = CHECK_PTR(ibv_create_cq(host_a()->context, 1, NULL, NULL, 0));
	qp = CHECK_PTR(ibv_create_qp(host_a()->pd, &(struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq,
	}));
	number = qp->qp_num;
	CHECK_EQ(ibv_destroy_qp(qp), 0);
	return number;
}

TEST_CASE(of_queue_pairs)
{
	expect_unpredictable(number_of_a_brief_queue_pair, 24);
}

/* Numbers that were merely random would repeat among so many, 19 times in 20. */
TEST_CASE(no_queue_pair_number_comes_again_soon)
{
	static bool seen[1 << 24];

	for (int i = 0; i < 10000; i++) {
		uint32_t number = number_of_a_brief_queue_pair();

		CHECK(!seen[number]);
		seen[number] = true;
	}
}

ISOLATED_CASE(guessing_ends_an_unreliable_connection)
{
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UC));
	struct buffer *target = pair.responder->buffer;

	for (int i = 0; i < 257; i++) {
		CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_RTS);
		target->rkey++;
		POST(pair.requester, IBV_WR_RDMA_WRITE, .local = SPAN(pair.requester->buffer, 0, 8),
		     .remote = SPAN(target, 0, 8));
		expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	}
	expect_async_event(host_b(), IBV_EVENT_QP_ACCESS_ERR, pair.responder->qp);
	CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_ERR);
	pair_verify(pair);
}
