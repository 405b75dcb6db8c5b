// SPDX-License-Identifier: GPL-2.0
/* Which requests complete, in what order, and when a completion channel hears of it. */
#include "lib/transfer.h"

static void post_small_write(struct pair pair, uint64_t id, bool unsignaled)
{
	const struct span *source = SPAN(pair.requester->buffer, id * 16, 16);
	const struct span *target = SPAN(pair.responder->buffer, id * 16, 16);

	model_copy(target, source);
	POST(pair.requester, IBV_WR_RDMA_WRITE, .id = id, .local = source, .remote = target,
	     .unsignaled = unsignaled);
}

TEST_CASE(selective_signaling)
{
	const uint64_t batch = 12;
	struct pair pair = pair_open(OPTIONS(.cap.max_send_wr = batch));

	/* Many times the queue's size: a completion must free the silent slots before it. */
	for (uint64_t id = 1; id <= 20 * batch; id++) {
		post_small_write(pair, id, id % batch);
		if (id % batch == 0)
			expect_send_completion(pair.requester, id, IBV_WC_SUCCESS);
	}
	expect_no_completion(pair.requester);
	pair_verify(pair);
}

TEST_CASE(unsignaled_requests_keep_their_slots)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	FOR_EACH(type, types) {
		struct pair pair = pair_open(OPTIONS(.type = *type, .cap.max_send_wr = 12));
		uint32_t depth = pair.requester->options.cap.max_send_wr;

		describe("type %d", *type);
		/* The first round ends with a signaled request, which frees them all. */
		for (uint64_t id = 1; id <= 2 * depth; id++) {
			post_receive(pair.responder, id, SPAN(pair.responder->buffer, 0, GRH_SIZE));
			POST(pair.requester, IBV_WR_SEND, .id = id, .unsignaled = id != depth);
			expect_receive_completion(pair.responder, id, IBV_WC_SUCCESS);
			if (id == depth)
				expect_send_completion(pair.requester, id, IBV_WC_SUCCESS);
		}
		sleep_ms(QUIET_MS);
		CHECK_EQ(try_post_request(pair.requester, REQUEST(IBV_WR_SEND)), ENOMEM);
	}
}

ISOLATED_CASE(a_failure_has_no_opcode_and_no_length)
{
	struct pair pair = pair_open(OPTIONS());
	struct buffer *own = pair.requester->buffer;
	struct ibv_wc failures[3];

	post_receive(pair.requester, 2, SPAN(own, 0, 8));
	endpoint_move(pair.requester, IBV_QPS_SQD);
	for (uint64_t id = 0; id < 2; id++)
		POST(pair.requester, IBV_WR_RDMA_READ, .id = id, .local = SPAN(own, 0, 8),
		     .remote = SPAN(pair.responder->buffer, -1, 8));
	endpoint_resume(pair.requester);
	failures[0] = expect_send_completion(pair.requester, 0, IBV_WC_REM_ACCESS_ERR);
	failures[1] = expect_send_completion(pair.requester, 1, IBV_WC_WR_FLUSH_ERR);
	failures[2] = expect_receive_completion(pair.requester, 2, IBV_WC_WR_FLUSH_ERR);
	FOR_EACH(wc, failures) {
		CHECK_EQ(wc->opcode, 0);
		CHECK_EQ(wc->byte_len, 0);
	}
	expect_async_event(pair.responder->host, IBV_EVENT_QP_ACCESS_ERR, pair.responder->qp);
}

ISOLATED_CASE(a_forbidden_write_with_immediate_fails_its_receive)
{
	struct pair pair = pair_open(OPTIONS());

	post_receive(pair.responder, 1, NULL);
	post_receive(pair.responder, 2, NULL);
	pair.responder->buffer->rkey ^= 1;
	POST(pair.requester, IBV_WR_RDMA_WRITE_WITH_IMM, .local = SPAN(pair.requester->buffer, 0, 8),
	     .remote = SPAN(pair.responder->buffer, 0, 8));
	expect_send_completion(pair.requester, 0, IBV_WC_REM_ACCESS_ERR);
	expect_receive_completion(pair.responder, 1, IBV_WC_LOC_ACCESS_ERR);
	expect_receive_completion(pair.responder, 2, IBV_WC_WR_FLUSH_ERR);
	pair_verify(pair);
}

TEST_CASE(signal_all_overrides_the_flag)
{
	struct pair pair = pair_open(OPTIONS(.signal_all = true));

	for (uint64_t id = 0; id < 8; id++)
		post_small_write(pair, id, true);
	for (uint64_t id = 0; id < 8; id++)
		expect_send_completion(pair.requester, id, IBV_WC_SUCCESS);
}

TEST_CASE(fenced_send_carries_what_was_read)
{
	const uint32_t size = 200 * KIB;
	struct pair pair = pair_open(OPTIONS(.buffer_size = 2 * size));
	/* The last bytes to be read, which an unfenced SEND would gather long before they come. */
	const struct span *tail = SPAN(pair.requester->buffer, size - 64, 64);
	const struct span *receive = SPAN(pair.responder->buffer, size + KIB, 64);
	const struct request *send = REQUEST(IBV_WR_SEND, .id = 2, .flags = IBV_SEND_FENCE,
					     .local = tail, .remote = receive);
	const struct request *read = REQUEST(IBV_WR_RDMA_READ, .id = 1,
					     .local = SPAN(pair.requester->buffer, 0, size),
					     .remote = SPAN(pair.responder->buffer, 0, size));

	/* Queue both before either starts. */
	endpoint_move(pair.requester, IBV_QPS_SQD);
	request_prepare(pair, send);
	post_request(pair.requester, read);
	post_request(pair.requester, send);
	endpoint_resume(pair.requester);
	request_finish(pair, read);
	request_finish(pair, send);
}

static void arm(struct ibv_cq *cq, bool solicited_only)
{
	CHECK_EQ(ibv_req_notify_cq(cq, solicited_only), 0);
}

static void expect_cq_event(const struct endpoint *endpoint, struct ibv_cq *expected)
{
	struct ibv_cq *cq;
	void *context;

	CHECK(readable_within(endpoint->channel->fd, HANG_TIMEOUT_MS));
	CHECK_SYS(ibv_get_cq_event(endpoint->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	CHECK(cq == expected);
}

static void expect_no_cq_event(const struct endpoint *endpoint)
{
	CHECK(!readable_within(endpoint->channel->fd, QUIET_MS));
}

TEST_CASE(one_event_for_each_arming)
{
	struct pair pair = pair_open(OPTIONS());

	for (int round = 0; round < 2; round++) {
		expect_working(pair);
		expect_no_cq_event(pair.requester);
		expect_no_cq_event(pair.responder);

		arm(pair.requester->send_cq, false);
		arm(pair.responder->recv_cq, false);
		expect_working(pair);
		expect_cq_event(pair.requester, pair.requester->send_cq);
		expect_cq_event(pair.responder, pair.responder->recv_cq);
	}
}

TEST_CASE(solicited_events)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };
	struct pair pair = pair_open(OPTIONS());
	const struct span *source = SPAN(pair.requester->buffer, 0, 3000);
	const struct span *target = SPAN(pair.responder->buffer, 0, 3000);

	FOR_EACH(opcode, opcodes) {
		describe("opcode %d", *opcode);
		arm(pair.responder->recv_cq, true);
		transfer_fresh(pair, *opcode, 0, source, target);
		expect_no_cq_event(pair.responder);
		transfer_fresh(pair, *opcode, IBV_SEND_SOLICITED, source, target);
		expect_cq_event(pair.responder, pair.responder->recv_cq);
	}
}

TEST_CASE(arming_for_solicited_does_not_narrow)
{
	struct pair pair = pair_open(OPTIONS());

	arm(pair.responder->recv_cq, false);
	arm(pair.responder->recv_cq, true);
	expect_working(pair);
	expect_cq_event(pair.responder, pair.responder->recv_cq);
}

TEST_CASE(an_error_counts_as_solicited)
{
	struct endpoint *endpoint = pair_open(OPTIONS()).responder;

	arm(endpoint->recv_cq, true);
	post_receive(endpoint, 1, NULL);
	endpoint_move(endpoint, IBV_QPS_ERR);
	expect_cq_event(endpoint, endpoint->recv_cq);
	expect_receive_completion(endpoint, 1, IBV_WC_WR_FLUSH_ERR);
}

ISOLATED_CASE(overrun_is_reported)
{
	struct pair pair = pair_open(OPTIONS(.cq_size = 4));
	struct ibv_cq *cq = pair.requester->send_cq;

	for (int id = 0; id < cq->cqe; id++)
		post_small_write(pair, id, false);
	sleep_ms(QUIET_MS);
	expect_no_async_event(host_a());

	post_small_write(pair, cq->cqe, false);
	expect_async_event(host_a(), IBV_EVENT_CQ_ERR, cq);
	expect_async_event(host_a(), IBV_EVENT_QP_FATAL, pair.requester->qp);
	CHECK_EQ(endpoint_state(pair.requester), IBV_QPS_ERR);
	for (int id = 0; id < cq->cqe; id++)
		expect_send_completion(pair.requester, id, IBV_WC_SUCCESS);
	expect_no_completion(pair.requester);
}

ISOLATED_CASE(overrun_can_be_ignored)
{
	struct pair pair = pair_open(OPTIONS(.cq_size = 4,
					     .cq_flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN));
	struct endpoint *receiver = pair.responder;
	int capacity = receiver->recv_cq->cqe;

	/* A SEND is acknowledged only once its receive has completed. */
	for (int id = 0; id < capacity + 3; id++) {
		post_receive(receiver, id, NULL);
		POST(pair.requester, IBV_WR_SEND);
		expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	}
	for (int id = 0; id < capacity; id++)
		expect_receive_completion(receiver, id, IBV_WC_SUCCESS);
	expect_no_completion(receiver);
	expect_working(pair);
	expect_no_async_event(host_b());
}
