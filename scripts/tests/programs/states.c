// SPDX-License-Identifier: GPL-2.0
/* The state machine of a queue pair, and what each state does with work. */
#include "lib/transfer.h"

#define BIT(number) (1u << (number))

static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD };

static void reach(struct endpoint *endpoint, enum ibv_qp_state state)
{
	endpoint_move(endpoint, IBV_QPS_RESET);
	endpoint_advance(endpoint, state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
	if (state > IBV_QPS_RTS)
		endpoint_move(endpoint, state);
}

static void check_transition(struct endpoint *endpoint, enum ibv_qp_state from,
			     enum ibv_qp_state to, bool legal)
{
	struct transition transition = endpoint_transition(endpoint, to);

	describe("type %d, from state %d to %d", endpoint->options.type, from, to);
	reach(endpoint, from);
	if (to == IBV_QPS_RTS && from >= IBV_QPS_RTS)
		transition.mask = IBV_QP_STATE;
	CHECK_EQ(endpoint_try(endpoint, transition), legal ? 0 : EINVAL);
	CHECK_EQ(endpoint_state(endpoint), legal ? to : from);
}

TEST_CASE(only_legal_transitions_succeed)
{
	/* Besides RESET and ERR, which every state may enter. */
	static const struct {
		enum ibv_qp_state from;
		unsigned int successors;
	} rules[] = {
		{ IBV_QPS_RESET, BIT(IBV_QPS_INIT) },
		{ IBV_QPS_INIT, BIT(IBV_QPS_INIT) | BIT(IBV_QPS_RTR) },
		{ IBV_QPS_RTR, BIT(IBV_QPS_RTS) },
		{ IBV_QPS_RTS, BIT(IBV_QPS_RTS) | BIT(IBV_QPS_SQD) },
		{ IBV_QPS_SQD, BIT(IBV_QPS_RTS) | BIT(IBV_QPS_SQD) },
		{ IBV_QPS_ERR, 0 },
	};

	FOR_EACH(type, types) {
		struct endpoint *endpoint = pair_create(OPTIONS(.type = *type)).requester;

		FOR_EACH(rule, rules) {
			unsigned int legal = rule->successors | BIT(IBV_QPS_RESET);

			/* The exception: a QP in RESET has nothing to fail. */
			if (rule->from != IBV_QPS_RESET)
				legal |= BIT(IBV_QPS_ERR);
			for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++)
				check_transition(endpoint, rule->from, to, legal & BIT(to));
		}
	}
}

TEST_CASE(each_required_attribute_is_required)
{
	FOR_EACH(type, types) {
		struct endpoint *endpoint = pair_create(OPTIONS(.type = *type)).requester;

		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			struct transition whole = endpoint_transition(endpoint, to), spoilt = whole;

			for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
				describe("type %d, to state %d without %#x", *type, to, bit);
				spoilt.mask = whole.mask & ~bit;
				if (whole.mask & bit)
					CHECK_EQ(endpoint_try(endpoint, spoilt), EINVAL);
			}
			describe("type %d, to state %d with the other type's attribute", *type, to);
			spoilt.mask = whole.mask |
				      (*type == IBV_QPT_RC ? IBV_QP_QKEY : IBV_QP_TIMEOUT);
			CHECK_EQ(endpoint_try(endpoint, spoilt), EINVAL);
			endpoint_move(endpoint, to);
		}
	}
}

TEST_CASE(query_returns_what_was_set)
{
	struct pair pair = pair_open(OPTIONS(.mtu = IBV_MTU_512, .psn = 0x123456, .timeout = 19,
					     .retry_cnt = 5, .rnr_retry = 3, .min_rnr_timer = 21,
					     .rd_atomic = 8, .access = IBV_ACCESS_REMOTE_READ,
					     .cap.max_inline_data = 100, .signal_all = true));
	struct endpoint *endpoint = pair.requester;
	struct ibv_qp_init_attr created;
	struct ibv_qp_attr attr;

	CHECK_EQ(ibv_query_qp(endpoint->qp, &attr, ALL_QP_ATTRIBUTES, &created), 0);
	CHECK_EQ(attr.qp_state, IBV_QPS_RTS);
	CHECK_EQ(attr.cur_qp_state, IBV_QPS_RTS);
	CHECK_EQ(attr.path_mtu, IBV_MTU_512);
	CHECK_EQ(attr.sq_psn, 0x123456);
	CHECK_EQ(attr.rq_psn, 0x123456);
	CHECK_EQ(attr.dest_qp_num, pair.responder->qp->qp_num);
	CHECK_EQ(attr.qp_access_flags, IBV_ACCESS_REMOTE_READ);
	CHECK_EQ(attr.timeout, 19);
	CHECK_EQ(attr.retry_cnt, 5);
	CHECK_EQ(attr.rnr_retry, 3);
	CHECK_EQ(attr.min_rnr_timer, 21);
	CHECK_EQ(attr.max_rd_atomic, 8);
	CHECK_EQ(attr.max_dest_rd_atomic, 8);
	CHECK_EQ(attr.port_num, PORT);
	CHECK_EQ(attr.pkey_index, 0);
	CHECK_EQ(attr.ah_attr.port_num, PORT);
	CHECK_EQ(attr.ah_attr.dlid, host_b()->lid);
	CHECK_EQ(attr.ah_attr.is_global, endpoint->path.is_global);
	if (endpoint->path.is_global) {
		CHECK_EQ(attr.ah_attr.grh.sgid_index, host_a()->gid_index);
		CHECK_EQ(attr.ah_attr.grh.hop_limit, endpoint->path.grh.hop_limit);
		CHECK(!memcmp(&attr.ah_attr.grh.dgid, &host_b()->gid, sizeof(union ibv_gid)));
	}
	CHECK(!memcmp(&created.cap, &endpoint->options.cap, sizeof(created.cap)));
	CHECK(created.sq_sig_all);

	CHECK_EQ(endpoint_query(pair_open(OPTIONS(.type = IBV_QPT_UD)).requester).qkey, QKEY);
}

TEST_CASE(sending_needs_rts)
{
	struct pair pair = pair_create(OPTIONS());

	for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		describe("state %d", state);
		reach(pair.requester, state);
		CHECK_EQ(try_post_request(pair.requester, REQUEST(IBV_WR_SEND)), EINVAL);
	}
}

TEST_CASE(receiving_needs_only_rtr)
{
	struct pair pair = pair_create(OPTIONS());
	const struct request *send = REQUEST(IBV_WR_SEND,
					     .local = SPAN(pair.requester->buffer, 0, 3000),
					     .remote = SPAN(pair.responder->buffer, 0, 3000));

	endpoint_move(pair.responder, IBV_QPS_INIT);
	request_prepare(pair, send);
	endpoint_move(pair.responder, IBV_QPS_RTR);
	endpoint_advance(pair.requester, IBV_QPS_RTS);
	post_request(pair.requester, send);
	request_finish(pair, send);
}

/* Leaves sends that cannot finish, for want of receives, and receives that nothing fills. */
static void post_stuck_work(struct endpoint *endpoint, uint64_t count)
{
	for (uint64_t id = 0; id < count; id++) {
		POST(endpoint, IBV_WR_SEND, .id = id, .unsignaled = id % 2,
		     .local = SPAN(endpoint->buffer, 0, 3000));
		post_receive(endpoint, id, SPAN(endpoint->buffer, 0, 3000));
	}
}

static void expect_flushed(const struct endpoint *endpoint, uint64_t count)
{
	for (uint64_t id = 0; id < count; id++) {
		expect_send_completion(endpoint, id, IBV_WC_WR_FLUSH_ERR);
		expect_receive_completion(endpoint, id, IBV_WC_WR_FLUSH_ERR);
	}
	expect_no_completion(endpoint);
}

ISOLATED_CASE(error_flushes_everything_in_order)
{
	struct pair pair = pair_open(OPTIONS());

	post_stuck_work(pair.requester, 60);
	endpoint_move(pair.requester, IBV_QPS_ERR);
	expect_flushed(pair.requester, 60);
	expect_no_async_event(host_a());
	pair_verify(pair);
}

ISOLATED_CASE(work_posted_in_error_is_flushed)
{
	FOR_EACH(type, types) {
		struct endpoint *endpoint = pair_open(OPTIONS(.type = *type)).requester;

		describe("type %d", *type);
		endpoint_move(endpoint, IBV_QPS_ERR);
		post_stuck_work(endpoint, 3);
		expect_flushed(endpoint, 3);

		/* Later, and alone: posting a receive makes no system call. */
		sleep_ms(QUIET_MS);
		post_receive(endpoint, 3, NULL);
		expect_receive_completion(endpoint, 3, IBV_WC_WR_FLUSH_ERR);
	}
}

ISOLATED_CASE(reset_discards_work_and_allows_reuse)
{
	struct pair pair = pair_open(OPTIONS());

	/* More than the queues hold in all, so that slots left occupied would show. */
	for (int round = 0; round < 5; round++) {
		expect_working(pair);
		post_stuck_work(pair.requester, 40);
		pair_reconnect(pair);
		expect_no_completion(pair.requester);
		expect_working((struct pair){ pair.responder, pair.requester });
	}
}

ISOLATED_CASE(reuse_after_error)
{
	struct pair pair = pair_open(OPTIONS());

	post_stuck_work(pair.requester, 3);
	endpoint_move(pair.requester, IBV_QPS_ERR);
	expect_flushed(pair.requester, 3);
	pair_reconnect(pair);
	expect_working(pair);
	expect_working((struct pair){ pair.responder, pair.requester });
}

TEST_CASE(first_packet_in_rtr_establishes_communication)
{
	static const enum ibv_qp_type connected[] = { IBV_QPT_RC, IBV_QPT_UC };

	FOR_EACH(type, connected) {
		struct pair pair = pair_create(OPTIONS(.type = *type));

		describe("type %d", *type);
		endpoint_advance(pair.requester, IBV_QPS_RTS);
		endpoint_advance(pair.responder, IBV_QPS_RTR);
		expect_no_async_event(host_b());
		expect_working(pair);
		expect_async_event(host_b(), IBV_EVENT_COMM_EST, pair.responder->qp);
		expect_working(pair);
		expect_no_async_event(host_b());

		describe("type %d, already in RTS", *type);
		pair_reconnect(pair);
		expect_working(pair);
		expect_no_async_event(host_b());
	}
}

TEST_CASE(sqd_holds_sends_but_receives)
{
	struct pair pair = pair_open(OPTIONS());
	const struct request *held = REQUEST(IBV_WR_SEND,
					     .local = SPAN(pair.requester->buffer, 8 * KIB, 64),
					     .remote = SPAN(pair.responder->buffer, 8 * KIB, 64));

	expect_working(pair);
	endpoint_drain(pair.requester);
	expect_async_event(host_a(), IBV_EVENT_SQ_DRAINED, pair.requester->qp);

	request_prepare(pair, held);
	post_request(pair.requester, held);
	expect_working((struct pair){ pair.responder, pair.requester });
	sleep_ms(QUIET_MS);
	expect_no_completion(pair.requester);
	expect_no_completion(pair.responder);

	endpoint_resume(pair.requester);
	request_finish(pair, held);

	describe("without asking for the event");
	endpoint_move(pair.requester, IBV_QPS_SQD);
	sleep_ms(QUIET_MS);
	expect_no_async_event(host_a());
}
