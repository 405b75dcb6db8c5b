// SPDX-License-Identifier: GPL-2.0
/* Queue pairs wait for a link that is slower than they are. Whoever runs it shapes host A's netdev. */
#include <stdlib.h>

#include "lib/group.h"
#include "lib/transfer.h"

#define MANY 64
#define DATAGRAM_SIZE 1000

static unsigned int number_option(const char *name)
{
	return strtoul(case_option(name), NULL, 0);
}

static enum ibv_qp_type service_option(void)
{
	const char *name = case_option("service");

	if (!strcmp(name, "rc"))
		return IBV_QPT_RC;
	return strcmp(name, "uc") ? IBV_QPT_UD : IBV_QPT_UC;
}

static void post_receives(struct endpoint *receiver, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		post_receive(receiver, i, SPAN(receiver->buffer, 0, receiver->buffer->size));
}

static void post_numbered(struct endpoint *sender, unsigned int number, uint32_t size)
{
	POST(sender, IBV_WR_SEND_WITH_IMM, number, .local = SPAN(sender->buffer, 0, size),
	     .immediate = number);
}

/* The receiver has more receives than that, so that a duplicate would show. */
static void expect_numbered(const struct endpoint *receiver, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		CHECK_EQ(expect_receive_completion(receiver, i, IBV_WC_SUCCESS).imm_data, i);
}

/*
 * Each of the "qps" queue pairs of that "service" sends its share of the "kib", from both CPUs, and is
 * destroyed once the last send has completed. Every message arrives once, and in order.
 */
TEST_CASE(all_arrives_once_and_in_order)
{
	const enum ibv_qp_type type = service_option();
	const uint32_t size = type == IBV_QPT_UD ? DATAGRAM_SIZE : 8 * KIB;
	const unsigned int qps = number_option("qps"), each = number_option("kib") * KIB / size / qps;
	struct pair pairs[qps];

	FOR_EACH(pair, pairs) {
		*pair = pair_open(OPTIONS(.type = type, .cap.max_send_wr = each, .timeout = 20,
					  .cap.max_recv_wr = each + 1, .cq_size = each + 1));
		post_receives(pair->responder, each + 1);
	}
	for (unsigned int i = 0; i < each; i++) {
		move_to_cpu(i % 2);
		FOR_EACH(pair, pairs)
			post_numbered(pair->requester, i, size);
	}
	FOR_EACH(pair, pairs) {
		for (unsigned int i = 0; i < each; i++)
			expect_send_completion(pair->requester, i, IBV_WC_SUCCESS);
		endpoint_destroy_queues(pair->requester);
	}
	FOR_EACH(pair, pairs)
		expect_numbered(pair->responder, each);
	sleep_ms(QUIET_MS);
	FOR_EACH(pair, pairs)
		expect_no_completion(pair->responder);
}

/* The stack loops a datagram back before the qdisc sees it, and so before that can refuse it. */
TEST_CASE(each_member_of_a_group_gets_one_copy)
{
	const unsigned int count = 60;
	struct group group = group_number(1);
	struct endpoint *sender = open_sender(&group), *members[2];

	FOR_EACH(member, members) {
		*member = endpoint_create(member == members ? host_a() : host_b(),
					  OPTIONS(.type = IBV_QPT_UD));
		endpoint_advance(*member, IBV_QPS_RTS);
		post_receives(*member, count + 1);
		CHECK_EQ(ibv_attach_mcast((*member)->qp, &group.gid, 0), 0);
	}
	for (unsigned int i = 0; i < count; i++)
		post_numbered(sender, i, DATAGRAM_SIZE);
	FOR_EACH(member, members)
		expect_numbered(*member, count);
	sleep_ms(QUIET_MS);
	FOR_EACH(member, members)
		expect_no_completion(*member);
}

/* All have far more to send than the link carries meanwhile. Every fourth is unreliable. */
TEST_CASE(the_slowest_gets_half_of_the_mean)
{
	const unsigned int depth = 60, mean = 12;
	struct endpoint *senders[MANY];
	struct buffer *target = BUFFER(host_b(), 2 * KIB);
	unsigned int done[MANY] = { 0 }, total = 0;
	struct patience patience = { 0 };

	FOR_EACH(sender, senders) {
		enum ibv_qp_type type = (sender - senders) % 4 ? IBV_QPT_RC : IBV_QPT_UC;

		*sender = pair_open(OPTIONS(.type = type, .timeout = 20)).requester;
		endpoint_move(*sender, IBV_QPS_SQD);
		for (unsigned int i = 0; i < depth; i++)
			POST(*sender, IBV_WR_RDMA_WRITE, .local = SPAN((*sender)->buffer, 0, 2 * KIB),
			     .remote = SPAN(target, 0, 2 * KIB));
	}
	FOR_EACH(sender, senders)
		endpoint_resume(*sender);

	/* What the first ones send before the last has started is not counted. */
	for (bool counts = false; total < MANY * mean; counts = true) {
		keep_waiting(&patience, "completions");
		for (int i = 0; i < MANY; i++) {
			struct ibv_wc wc;

			while (CHECK_SYS(ibv_poll_cq(senders[i]->send_cq, 1, &wc))) {
				CHECK_EQ(wc.status, IBV_WC_SUCCESS);
				done[i] += counts;
				total += counts;
			}
		}
	}
	FOR_EACH(count, done)
		CHECK_GE(*count * 2 * MANY, total);
}

/* The link is so slow that the turns of one queue pair are further apart than its timeout. */
TEST_CASE(waiting_uses_no_retry)
{
	struct buffer *target = BUFFER(host_b(), 3 * KIB);
	struct endpoint *senders[MANY];

	FOR_EACH(sender, senders)
		*sender = pair_open(OPTIONS(.timeout = 15, .retry_cnt = 0)).requester;
	FOR_EACH(sender, senders)
		POST(*sender, IBV_WR_RDMA_WRITE, .local = SPAN((*sender)->buffer, 0, 3 * KIB),
		     .remote = SPAN(target, 0, 3 * KIB));
	FOR_EACH(sender, senders)
		expect_send_completion(*sender, 0, IBV_WC_SUCCESS);
}

/* Each queue pair that leaves the queue is the first in it, and must hand its turn on. */
TEST_CASE(those_that_leave_hold_up_nobody)
{
	struct pair pairs[12];

	FOR_EACH(pair, pairs) {
		*pair = pair_open(OPTIONS(.type = IBV_QPT_UC));
		post_receives(pair->responder, 1);
	}
	FOR_EACH(pair, pairs)
		post_numbered(pair->requester, 0, 8 * KIB);
	for (unsigned int i = 0; i < ARRAY_SIZE(pairs) - 1; i++) {
		if (i % 3 == 0)
			endpoint_destroy_queues(pairs[i].requester);
		else
			endpoint_move(pairs[i].requester, i % 3 == 1 ? IBV_QPS_RESET : IBV_QPS_ERR);
	}
	expect_numbered(pairs[ARRAY_SIZE(pairs) - 1].responder, 1);
}

/*
 * The command "change" makes the address "dead" stop answering for its hardware address. The stack then
 * holds each packet for it for seconds, and these are too many to wait for one by one.
 */
TEST_CASE(a_dead_neighbour_holds_up_nobody)
{
	const unsigned int count = 60;
	struct pair live = pair_open(OPTIONS(.type = IBV_QPT_UD, .cap.max_send_wr = 2 * count));
	struct ibv_ah *to_live = live.requester->ah, *to_dead;
	struct endpoint *doomed = endpoint_create(host_a(), OPTIONS(.timeout = 14));
	struct host dead = *host_b();

	CHECK_EQ(inet_pton(AF_INET6, case_option("dead"), dead.gid.raw), 1);
	endpoint_aim(live.requester, &dead, live.responder->qp->qp_num);
	to_dead = live.requester->ah;
	endpoint_aim(doomed, &dead, live.responder->qp->qp_num);
	endpoint_advance(doomed, IBV_QPS_RTS);
	post_receives(live.responder, count);
	CHECK_EQ(system(case_option("change")), 0);

	for (unsigned int i = 0; i < count; i++) {
		POST(doomed, IBV_WR_SEND, i, .local = SPAN(doomed->buffer, 0, 8 * KIB));
		live.requester->ah = to_dead;
		post_numbered(live.requester, i, DATAGRAM_SIZE);
		live.requester->ah = to_live;
		post_numbered(live.requester, i, DATAGRAM_SIZE);
	}
	expect_numbered(live.responder, count);
	expect_send_completion(doomed, 0, IBV_WC_RETRY_EXC_ERR);
}
