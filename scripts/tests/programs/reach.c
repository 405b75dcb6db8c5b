// SPDX-License-Identifier: GPL-2.0
/*
 * Whether two addresses reach each other, by each service. Whoever runs it builds the network, and
 * gives the shell command that changes it as the option "change".
 */
#include <stdlib.h>

#include "lib/transfer.h"

/* Long enough to go as GSO buffers. */
#define LENGTH (20 * KIB)
#define DATAGRAM_SIZE 1000

static const enum ibv_qp_type services[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

static struct pair reversed(struct pair pair)
{
	return (struct pair){ pair.responder, pair.requester };
}

static void expect_datagram(struct pair pair)
{
	const struct span *message = SPAN(pair.requester->buffer, 0, DATAGRAM_SIZE);
	struct ibv_wc wc;

	spans_scramble(message);
	post_receive(pair.responder, 0, SPAN(pair.responder->buffer, 0, GRH_SIZE + DATAGRAM_SIZE));
	POST(pair.requester, IBV_WR_SEND, .local = message);
	expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	wc = expect_receive_completion(pair.responder, 0, IBV_WC_SUCCESS);
	CHECK_EQ(wc.src_qp, pair.requester->qp->qp_num);
	CHECK(!memcmp(pair.responder->buffer->data + GRH_SIZE, pair.requester->buffer->model,
		      DATAGRAM_SIZE));
}

static void expect_one_way(struct pair pair)
{
	const struct span *local = SPAN(pair.requester->buffer, 0, LENGTH);
	const struct span *remote = SPAN(pair.responder->buffer, 0, LENGTH);
	enum ibv_qp_type type = pair.requester->options.type;

	describe("QP type %d, from %s", type, pair.requester->host == host_a() ? "A" : "B");
	if (type == IBV_QPT_UD)
		return expect_datagram(pair);
	transfer_fresh(pair, IBV_WR_SEND, 0, local, remote);
	if (type == IBV_QPT_RC) {
		transfer_fresh(pair, IBV_WR_RDMA_WRITE, 0, local, remote);
		transfer_fresh(pair, IBV_WR_RDMA_READ, 0, local, remote);
	}
}

static void expect_both_ways(struct pair pair)
{
	expect_one_way(pair);
	expect_one_way(reversed(pair));
}

/* Opens a pair of each service, shows that they work, and then changes the network. */
static void open_and_change(struct pair *pairs)
{
	FOR_EACH(type, services) {
		pairs[type - services] = pair_open(OPTIONS(.type = *type, .buffer_size = LENGTH,
							   .timeout = 14));
		expect_both_ways(pairs[type - services]);
	}
	describe("after the change");
	CHECK_EQ(system(case_option("change")), 0);
}

static void expect_nothing_crosses(struct pair pair)
{
	bool is_reliable = pair.requester->options.type == IBV_QPT_RC;
	bool is_datagram = pair.requester->options.type == IBV_QPT_UD;

	post_receive(pair.responder, 0, SPAN(pair.responder->buffer, 0, LENGTH));
	POST(pair.requester, IBV_WR_SEND,
	     .local = SPAN(pair.requester->buffer, 0, is_datagram ? DATAGRAM_SIZE : LENGTH));
	expect_send_completion(pair.requester, 0,
			       is_reliable ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	sleep_ms(QUIET_MS);
	expect_no_completion(pair.responder);
}

TEST_CASE(every_service)
{
	FOR_EACH(type, services)
		expect_both_ways(pair_open(OPTIONS(.type = *type, .buffer_size = LENGTH)));
}

TEST_CASE(every_service_survives_the_change)
{
	struct pair pairs[ARRAY_SIZE(services)];

	open_and_change(pairs);
	FOR_EACH(pair, pairs)
		expect_both_ways(*pair);
}

TEST_CASE(nothing_crosses_after_the_change)
{
	struct pair pairs[ARRAY_SIZE(services)];

	open_and_change(pairs);
	FOR_EACH(pair, pairs)
		expect_nothing_crosses(*pair);
}

/* The change deletes host A's namespace, and must not have to wait for these queue pairs. */
TEST_CASE(queue_pairs_outlive_their_namespace)
{
	struct pair pairs[ARRAY_SIZE(services)];

	open_and_change(pairs);
	host_leave(host_a());
	CHECK_EQ(system(case_option("until_gone")), 0);
	FOR_EACH(pair, pairs)
		expect_nothing_crosses(*pair);
}
