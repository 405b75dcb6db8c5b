// SPDX-License-Identifier: GPL-2.0
/* Automatic path migration, between two native HCAs with two ports each. */
#include <stdio.h>

#include "lib/transfer.h"

#define OTHER_PORT 2
#define ALT_TIMEOUT 17
#define SIZE (64 * KIB)

static uint16_t lid_of(const struct host *host, uint8_t port)
{
	struct ibv_port_attr attr;

	CHECK_EQ(ibv_query_port(host->context, port, &attr), 0);
	return attr.lid;
}

static struct transition rearming(const struct endpoint *end, uint8_t port,
				  const struct host *remote, uint8_t remote_port)
{
	struct transition rearm = {
		.mask = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
		.attr = {
			.path_mig_state = IBV_MIG_REARM,
			.alt_ah_attr = end->path,
			.alt_port_num = port,
			.alt_timeout = ALT_TIMEOUT,
		},
	};
	struct ibv_ah_attr *path = &rearm.attr.alt_ah_attr;

	path->port_num = port;
	path->dlid = lid_of(remote, remote_port);
	CHECK_EQ(ibv_query_gid(remote->context, remote_port, 0, &path->grh.dgid), 0);
	return rearm;
}

static int set_state(struct endpoint *end, enum ibv_mig_state state)
{
	return endpoint_try(end, (struct transition){ .attr.path_mig_state = state,
						      .mask = IBV_QP_PATH_MIG_STATE });
}

static void expect_state(struct pair pair, enum ibv_mig_state state)
{
	CHECK_EQ(endpoint_query(pair.requester).path_mig_state, state);
	CHECK_EQ(endpoint_query(pair.responder).path_mig_state, state);
}

static void send_both_ways(struct pair pair)
{
	struct pair ways[] = { pair, { pair.responder, pair.requester } };

	FOR_EACH(way, ways)
		transfer_fresh(*way, IBV_WR_SEND, 0, SPAN(way->requester->buffer, 0, 4 * KIB),
			       SPAN(way->responder->buffer, 0, 4 * KIB));
}

/* The alternate path joins those ports of the requester and of the responder. */
static void arm(struct pair pair, uint8_t near, uint8_t far)
{
	CHECK_EQ(endpoint_try(pair.requester, rearming(pair.requester, near, host_b(), far)), 0);
	CHECK_EQ(endpoint_try(pair.responder, rearming(pair.responder, far, host_a(), near)), 0);
	expect_state(pair, IBV_MIG_REARM);
	send_both_ways(pair);
	expect_state(pair, IBV_MIG_ARMED);
}

/* A pulled cable brings events of the port too. */
static void expect_qp_event(const struct endpoint *end, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		CHECK(readable_within(end->host->context->async_fd, HANG_TIMEOUT_MS));
		CHECK_SYS(ibv_get_async_event(end->host->context, &event));
		ibv_ack_async_event(&event);
	} while (event.element.qp != end->qp);
	CHECK_EQ(event.event_type, type);
}

static void expect_migrated(struct pair pair, uint8_t near, uint8_t far)
{
	struct ibv_qp_attr attr;

	expect_qp_event(pair.requester, IBV_EVENT_PATH_MIG);
	expect_qp_event(pair.responder, IBV_EVENT_PATH_MIG);
	expect_state(pair, IBV_MIG_MIGRATED);
	CHECK_EQ(endpoint_query(pair.responder).port_num, far);
	attr = endpoint_query(pair.requester);
	CHECK_EQ(attr.port_num, near);
	CHECK_EQ(attr.ah_attr.dlid, lid_of(host_b(), far));
	CHECK_EQ(attr.timeout, ALT_TIMEOUT);
	CHECK_EQ(attr.alt_port_num, 0);
}

TEST_CASE(query_shows_the_alternate_path_until_a_reset)
{
	struct endpoint *end = pair_create(OPTIONS()).requester;
	struct transition ready = endpoint_transition(end, IBV_QPS_RTR);
	struct ibv_qp_attr attr = rearming(end, OTHER_PORT, host_b(), OTHER_PORT).attr;

	CHECK(host_device_attr(host_a()).device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG);
	ready.mask |= IBV_QP_ALT_PATH;
	ready.attr.alt_ah_attr = attr.alt_ah_attr;
	ready.attr.alt_ah_attr.sl = 3;
	ready.attr.alt_port_num = OTHER_PORT;
	ready.attr.alt_pkey_index = 1;
	ready.attr.alt_timeout = ALT_TIMEOUT;
	endpoint_move(end, IBV_QPS_INIT);
	CHECK_EQ(endpoint_try(end, ready), 0);
	endpoint_move(end, IBV_QPS_RTS);
	CHECK_EQ(endpoint_query(end).path_mig_state, IBV_MIG_MIGRATED);
	CHECK_EQ(set_state(end, IBV_MIG_REARM), 0);

	attr = endpoint_query(end);
	CHECK_EQ(attr.path_mig_state, IBV_MIG_REARM);
	CHECK_EQ(attr.alt_port_num, OTHER_PORT);
	CHECK_EQ(attr.alt_pkey_index, 1);
	CHECK_EQ(attr.alt_timeout, ALT_TIMEOUT);
	CHECK_EQ(attr.alt_ah_attr.dlid, lid_of(host_b(), OTHER_PORT));
	CHECK_EQ(attr.alt_ah_attr.sl, 3);

	endpoint_move(end, IBV_QPS_RESET);
	attr = endpoint_query(end);
	CHECK_EQ(attr.path_mig_state, IBV_MIG_MIGRATED);
	CHECK_EQ(attr.alt_port_num, 0);
}

TEST_CASE(senseless_changes_are_refused)
{
	struct endpoint *end = pair_open(OPTIONS()).requester;
	struct transition good = rearming(end, OTHER_PORT, host_b(), OTHER_PORT);
	struct transition bad[] = { good, good, good, good };

	bad[0].attr.alt_timeout = 32;
	bad[1].attr.alt_pkey_index = host_port_attr(host_a()).pkey_tbl_len;
	bad[2].attr.alt_ah_attr.static_rate = 1;
	bad[3].attr.path_mig_state = IBV_MIG_ARMED + 1;
	FOR_EACH(transition, bad)
		CHECK_EQ(endpoint_try(end, *transition), EINVAL);
	CHECK_EQ(set_state(end, IBV_MIG_REARM), EINVAL);

	CHECK_EQ(endpoint_try(end, good), 0);
	CHECK_EQ(set_state(end, IBV_MIG_MIGRATED), EINVAL);
}

TEST_CASE(modify_migrates_and_the_peer_follows)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC };
	/* Both ports change, then only one, and then neither. */
	static const uint8_t paths[][2] = { { 2, 2 }, { 1, 2 }, { 1, 1 }, { 1, 1 } };

	FOR_EACH(type, types) {
		struct pair pair = pair_open(OPTIONS(.type = *type));

		FOR_EACH(path, paths) {
			arm(pair, (*path)[0], (*path)[1]);
			CHECK_EQ(set_state(pair.requester, IBV_MIG_MIGRATED), 0);
			send_both_ways(pair);
			expect_migrated(pair, (*path)[0], (*path)[1]);
		}
	}
}

TEST_CASE(paths_that_differ_raise_an_error)
{
	struct pair pair = pair_open(OPTIONS(.timeout = 12, .retry_cnt = 0));
	struct endpoint *end = pair.requester;
	struct transition astray = rearming(end, PORT, host_b(), OTHER_PORT);

	arm(pair, OTHER_PORT, OTHER_PORT);
	astray.attr.path_mig_state = IBV_MIG_MIGRATED;
	CHECK_EQ(endpoint_try(end, astray), 0);
	POST(end, IBV_WR_RDMA_WRITE, .local = SPAN(end->buffer, 0, 4 * KIB),
	     .remote = SPAN(pair.responder->buffer, 0, 4 * KIB));

	expect_qp_event(pair.responder, IBV_EVENT_PATH_MIG_ERR);
	expect_send_completion(end, 0, IBV_WC_RETRY_EXC_ERR);
	expect_no_async_event(host_b());
	CHECK_EQ(endpoint_query(pair.responder).path_mig_state, IBV_MIG_ARMED);
	buffer_verify(pair.responder->buffer);
}

static void transfer_several(struct pair pair)
{
	struct buffer *near = pair.requester->buffer, *far = pair.responder->buffer;
	const struct request *requests[] = {
		REQUEST(IBV_WR_RDMA_WRITE, .id = 1, .local = SPAN(near, 0, SIZE),
			.remote = SPAN(far, 0, SIZE)),
		REQUEST(IBV_WR_RDMA_READ, .id = 2, .local = SPAN(near, 2 * SIZE, SIZE),
			.remote = SPAN(far, 2 * SIZE, SIZE)),
		REQUEST(IBV_WR_ATOMIC_FETCH_AND_ADD, .id = 3, .local = SPAN(near, 4 * SIZE, 8),
			.remote = SPAN(far, 4 * SIZE, 8), .compare_add = 1),
		REQUEST(IBV_WR_SEND, .id = 4, .local = SPAN(near, 6 * SIZE, SIZE),
			.remote = SPAN(far, 6 * SIZE, SIZE)),
	};

	spans_scramble(SPANS({ near, 0, SIZE }, { far, 2 * SIZE, SIZE }, { near, 6 * SIZE, SIZE }));
	FOR_EACH(request, requests) {
		request_prepare(pair, *request);
		post_request(pair.requester, *request);
	}
	FOR_EACH(request, requests)
		request_finish(pair, *request);
}

/* The option "pull" is a command that pulls the cable of port 1 at either end. */
TEST_CASE(pulled_cable_costs_no_data)
{
	struct pair pair = pair_open(OPTIONS(.timeout = 14, .retry_cnt = 3, .buffer_size = 8 * SIZE));
	struct patience patience = { 0 };
	FILE *pulling;

	arm(pair, OTHER_PORT, OTHER_PORT);
	transfer_several(pair);
	pulling = CHECK_PTR(popen(case_option("pull"), "r"));
	while (endpoint_query(pair.requester).path_mig_state == IBV_MIG_ARMED) {
		keep_waiting(&patience, "a migration");
		transfer_several(pair);
	}
	CHECK_EQ(pclose(pulling), 0);
	transfer_several(pair);
	send_both_ways(pair);
	expect_migrated(pair, OTHER_PORT, OTHER_PORT);
}
