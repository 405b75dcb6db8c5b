// SPDX-License-Identifier: GPL-2.0
/*
 * The static rate of an address vector, between two devices of one kernel whose ports have at least
 * 10 Gbit/s. The option "pace" is the Mbit/s that a static rate of 2.5 Gbit/s comes to.
 */
#include <stdlib.h>

#include "lib/transfer.h"

/* What the pacer may send ahead of its rate. */
#define SLACK_MS 16

static struct pair pair_at(enum ibv_rate rate, const struct endpoint_options *options)
{
	struct pair pair = pair_create(options);
	struct endpoint *ends[] = { pair.requester, pair.responder };

	FOR_EACH(end, ends) {
		(*end)->path.static_rate = rate;
		if (options->type == IBV_QPT_UD)
			(*end)->ah = CHECK_PTR(ibv_create_ah((*end)->host->pd, &(*end)->path));
		endpoint_advance(*end, IBV_QPS_RTS);
	}
	return pair;
}

/* Only a lower bound is checked, which no slow guest can break. */
static void expect_paced(enum ibv_qp_type type, enum ibv_wr_opcode opcode, uint32_t size)
{
	const uint64_t least_ms = 200, bytes = atoi(case_option("pace")) * least_ms * 1000 / 8;
	struct pair pair = pair_at(IBV_RATE_2_5_GBPS, OPTIONS(.type = type, .buffer_size = size));
	uint64_t began = now_ms();

	for (uint64_t sent = 0; sent < bytes; sent += size) {
		POST(pair.requester, opcode, .local = SPAN(pair.requester->buffer, 0, size),
		     .remote = SPAN(pair.responder->buffer, 0, size));
		expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	}
	CHECK_GE(now_ms() - began, least_ms - SLACK_MS);
}

TEST_CASE(paces_writes)
{
	expect_paced(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 256 * KIB);
}

TEST_CASE(paces_read_responses)
{
	expect_paced(IBV_QPT_RC, IBV_WR_RDMA_READ, 256 * KIB);
}

TEST_CASE(paces_datagrams)
{
	expect_paced(IBV_QPT_UD, IBV_WR_SEND, KIB);
}

/* Packets from this kernel wake the responder's tasklet, and a direct copy does not. */
static bool is_copied_directly(enum ibv_rate rate)
{
	struct pair pair = pair_at(rate, OPTIONS(.timeout = NEVER_TIME_OUT));
	uint64_t runs = host_counter(host_b(), "tasklet_runs");

	CHECK_EQ(endpoint_query(pair.requester).ah_attr.static_rate, rate);
	transfer_fresh(pair, IBV_WR_RDMA_WRITE, 0, SPAN(pair.requester->buffer, 0, 16 * KIB),
		       SPAN(pair.responder->buffer, 0, 16 * KIB));
	return host_counter(host_b(), "tasklet_runs") == runs;
}

TEST_CASE(limits_only_below_the_rate_of_the_port)
{
	bool is_roce = !host_a()->lid;

	CHECK(is_copied_directly(is_roce ? IBV_RATE_10_GBPS : IBV_RATE_40_GBPS));
	CHECK(is_copied_directly(IBV_RATE_100_GBPS));
	CHECK(!is_copied_directly(is_roce ? IBV_RATE_5_GBPS : IBV_RATE_30_GBPS));
}

TEST_CASE(unknown_code_is_refused)
{
	static const uint8_t codes[] = { 1, 26, 255 };
	struct endpoint *end = pair_create(OPTIONS()).requester;

	endpoint_move(end, IBV_QPS_INIT);
	FOR_EACH(code, codes) {
		end->path.static_rate = *code;
		CHECK_EQ(endpoint_try(end, endpoint_transition(end, IBV_QPS_RTR)), EINVAL);
		CHECK_ERRNO(!ibv_create_ah(end->host->pd, &end->path), EINVAL);
	}
}
