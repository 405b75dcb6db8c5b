// SPDX-License-Identifier: GPL-2.0
/* Shared receive queues: who takes which receive, their events, resizing and limits. */
#include "lib/transfer.h"

/* Receive number N lands in slot N of a buffer, and each message takes two packets. */
#define SLOT (KIB + 100)
#define SLOTS 64

struct shared {
	struct ibv_srq *srq;
	struct buffer *slots;
	/* The responder takes its receives from the SRQ. */
	struct pair pair;
	uint64_t posted;
	uint64_t consumed;
};

static struct ibv_srq *try_create_srq(const struct host *host, uint32_t max_wr, uint32_t max_sge)
{
	return ibv_create_srq(host->pd, &(struct ibv_srq_init_attr){
		.attr = { .max_wr = max_wr, .max_sge = max_sge },
	});
}

static struct pair connect_to_srq(struct ibv_srq *srq, enum ibv_qp_type type)
{
	return pair_connect(endpoint_create(host_a(), OPTIONS(.type = type)),
			    endpoint_create(host_b(), OPTIONS(.type = type, .srq = srq)));
}

/* "owner" is host B, with any of its protection domains. */
static struct shared shared_open(const struct host *owner, uint32_t max_wr)
{
	struct ibv_srq *srq = CHECK_PTR(try_create_srq(owner, max_wr, 1));

	return (struct shared){
		.srq = srq,
		.slots = BUFFER(owner, SLOTS * SLOT),
		.pair = connect_to_srq(srq, IBV_QPT_RC),
	};
}

static struct span slot_of(const struct shared *shared, uint64_t receive)
{
	return (struct span){ shared->slots, receive % SLOTS * SLOT, SLOT };
}

static void post_slots(struct shared *shared, uint32_t count)
{
	for (; count--; shared->posted++)
		post_receive(shared->pair.responder, shared->posted,
			     SPANS(slot_of(shared, shared->posted)));
}

/* Sends messages over the pair, which must take the oldest receives. */
static void consume_slots(struct shared *shared, struct pair pair, uint32_t count)
{
	for (; count--; shared->consumed++) {
		const struct span *slot = SPANS(slot_of(shared, shared->consumed));
		const struct request *send = REQUEST(IBV_WR_SEND, .id = shared->consumed,
						     .local = SPAN(pair.requester->buffer, 0, SLOT),
						     .remote = slot);

		spans_scramble(send->local);
		post_request(pair.requester, send);
		request_finish(pair, send);
	}
}

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	CHECK_EQ(ibv_query_srq(srq, &attr), 0);
	return attr;
}

static int try_resize(struct ibv_srq *srq, uint32_t max_wr)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = max_wr }, IBV_SRQ_MAX_WR);
}

static int try_arm(struct ibv_srq *srq, uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit }, IBV_SRQ_LIMIT);
}

static void expect_quiet(void)
{
	sleep_ms(QUIET_MS);
	expect_no_async_event(host_b());
}

TEST_CASE(queue_pairs_take_receives_in_turn)
{
	struct shared shared = shared_open(host_b(), 8);
	const struct pair pairs[] = {
		shared.pair,
		connect_to_srq(shared.srq, IBV_QPT_RC),
		connect_to_srq(shared.srq, IBV_QPT_UC),
	};

	/* Enough to go round the ring several times. */
	for (int round = 0; round < 8; round++) {
		post_slots(&shared, 2 * ARRAY_SIZE(pairs));
		FOR_EACH(pair, pairs)
			consume_slots(&shared, *pair, 2);
	}
	buffer_verify(shared.slots);
}

TEST_CASE(datagram_takes_a_shared_receive)
{
	struct shared shared = shared_open(host_b(), 8);
	struct pair pair = connect_to_srq(shared.srq, IBV_QPT_UD);

	post_slots(&shared, 1);
	POST(pair.requester, IBV_WR_SEND, .local = SPAN(pair.requester->buffer, 0, 100));
	CHECK_EQ(expect_receive_completion(pair.responder, 0, IBV_WC_SUCCESS).byte_len,
		 GRH_SIZE + 100);
	CHECK(!memcmp(shared.slots->data + GRH_SIZE, pair.requester->buffer->model, 100));
}

TEST_CASE(sender_waits_for_an_empty_queue)
{
	struct shared shared = shared_open(host_b(), 8);
	uint64_t naks = host_counter(host_b(), "send_rnr_err");

	POST(shared.pair.requester, IBV_WR_SEND);
	WAIT_UNTIL(host_counter(host_b(), "send_rnr_err") > naks);
	post_slots(&shared, 1);
	request_finish(shared.pair, REQUEST(IBV_WR_SEND));
}

ISOLATED_CASE(keys_belong_to_the_queues_own_pd)
{
	struct shared shared = shared_open(host_with_new_pd(host_b()), 8);
	struct pair pair = shared.pair;

	post_slots(&shared, 1);
	consume_slots(&shared, pair, 1);

	describe("with a key of the QP's protection domain");
	post_receive(pair.responder, 1, SPAN(pair.responder->buffer, 0, 64));
	POST(pair.requester, IBV_WR_SEND, .local = SPAN(pair.requester->buffer, 0, 64));
	expect_receive_completion(pair.responder, 1, IBV_WC_LOC_PROT_ERR);
	expect_send_completion(pair.requester, 0, IBV_WC_REM_OP_ERR);
	expect_async_event(host_b(), IBV_EVENT_QP_LAST_WQE_REACHED, pair.responder->qp);
	pair_verify(pair);
}

TEST_CASE(one_limit_event_for_each_arming)
{
	struct shared shared = shared_open(host_b(), 8);

	for (int round = 0; round < 2; round++) {
		post_slots(&shared, 6);
		CHECK_EQ(try_arm(shared.srq, 4), 0);
		consume_slots(&shared, shared.pair, 2);
		expect_quiet();
		CHECK_EQ(query(shared.srq).srq_limit, 4);

		consume_slots(&shared, shared.pair, 1);
		expect_async_event(host_b(), IBV_EVENT_SRQ_LIMIT_REACHED, shared.srq);
		CHECK_EQ(query(shared.srq).srq_limit, 0);
		consume_slots(&shared, shared.pair, 3);
		expect_quiet();
	}
}

TEST_CASE(resizing_keeps_the_receives)
{
	struct shared shared = shared_open(host_b(), 6);
	uint32_t capacity = query(shared.srq).max_wr;

	/* Leaves the ring full, and wrapped. */
	post_slots(&shared, capacity);
	consume_slots(&shared, shared.pair, 4);
	post_slots(&shared, 4);

	describe("growing");
	CHECK_EQ(try_resize(shared.srq, capacity + 30), 0);
	CHECK_GE(query(shared.srq).max_wr, capacity + 30);
	post_slots(&shared, 30);
	consume_slots(&shared, shared.pair, capacity + 27);

	describe("shrinking");
	CHECK_EQ(try_resize(shared.srq, 3), 0);
	CHECK_LE(query(shared.srq).max_wr, capacity);
	consume_slots(&shared, shared.pair, 3);
	buffer_verify(shared.slots);
}

TEST_CASE(cannot_shrink_below_its_contents)
{
	struct shared shared = shared_open(host_b(), 20);
	uint32_t capacity = query(shared.srq).max_wr;

	post_slots(&shared, 16);
	CHECK_EQ(try_resize(shared.srq, 15), EINVAL);
	CHECK_EQ(query(shared.srq).max_wr, capacity);
	post_slots(&shared, 4);
	consume_slots(&shared, shared.pair, 20);
}

ISOLATED_CASE(failed_queue_pair_leaves_the_receives)
{
	struct shared shared = shared_open(host_b(), 8);
	struct endpoint *failing = connect_to_srq(shared.srq, IBV_QPT_RC).responder;

	post_slots(&shared, 4);
	endpoint_move(failing, IBV_QPS_ERR);
	expect_async_event(host_b(), IBV_EVENT_QP_LAST_WQE_REACHED, failing->qp);

	describe("running the failed QP again");
	endpoint_move(failing, IBV_QPS_ERR);
	POST(failing, IBV_WR_SEND);
	expect_send_completion(failing, 0, IBV_WC_WR_FLUSH_ERR);
	expect_quiet();
	expect_no_completion(failing);
	consume_slots(&shared, shared.pair, 4);
}

TEST_CASE(stays_while_in_use)
{
	struct shared shared = shared_open(host_b(), 8);

	CHECK_EQ(ibv_destroy_srq(shared.srq), EBUSY);
	post_slots(&shared, 2);
	consume_slots(&shared, shared.pair, 1);
	CHECK_EQ(ibv_destroy_qp(shared.pair.responder->qp), 0);
	CHECK_EQ(ibv_destroy_srq(shared.srq), 0);
}

TEST_CASE(limits)
{
	struct ibv_device_attr device = host_device_attr(host_b());
	struct ibv_srq *srq;

	CHECK_ERRNO(!try_create_srq(host_b(), 0, 1), EINVAL);
	CHECK_ERRNO(!try_create_srq(host_b(), device.max_srq_wr + 1, 1), EINVAL);
	CHECK_ERRNO(!try_create_srq(host_b(), 1, device.max_srq_sge + 1), EINVAL);
	srq = CHECK_PTR(try_create_srq(host_b(), device.max_srq_wr, 1));
	CHECK_GE(query(srq).max_wr, device.max_srq_wr);

	srq = CHECK_PTR(try_create_srq(host_b(), 8, device.max_srq_sge));
	CHECK_GE(query(srq).max_sge, device.max_srq_sge);
	CHECK_EQ(try_resize(srq, device.max_srq_wr + 1), EINVAL);
	CHECK_EQ(try_arm(srq, query(srq).max_wr + 1), EINVAL);
	CHECK_EQ(try_arm(srq, query(srq).max_wr), 0);
}
