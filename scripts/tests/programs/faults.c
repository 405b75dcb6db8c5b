// SPDX-License-Identifier: GPL-2.0
/* What a program sees of each fault that a rule can cause. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/probes.h"
#include "lib/transfer.h"

#define MS 1000000ull
#define OF(endpoint) .flags = SOFTIB_ONE_QP, .qp = (endpoint)->qp->qp_num
#define WRITE_MIDDLE 0x07
#define READ_REQUEST 0x0c
#define DATAGRAMS 12

/* The stock "rdma" must show the text for this queue pair, but for its prefixes and line breaks. */
static void expect_details(const struct endpoint *endpoint, const char *text)
{
	char command[160], line[1024] = "";
	FILE *output;

	snprintf(command, sizeof(command),
		 "rdma -dd resource show qp link %s/1 lqpn %u | sed s/drv_//g | tr -s ' \n' ' '",
		 ibv_get_device_name(endpoint->host->context->device), endpoint->qp->qp_num);
	output = CHECK_PTR(popen(command, "r"));
	CHECK(fread(line, 1, sizeof(line) - 1, output) > 0);
	CHECK_EQ(pclose(output), 0);
	if (!strstr(line, text))
		fail("no \"%s\" in: %s", text, line);
}

static void post_write(struct pair pair, uint64_t id, uint32_t size)
{
	POST(pair.requester, IBV_WR_RDMA_WRITE, .id = id,
	     .local = SPAN(pair.requester->buffer, 0, size),
	     .remote = SPAN(pair.responder->buffer, 0, size));
}

static void write_fresh(struct pair pair, uint32_t size)
{
	transfer_fresh(pair, IBV_WR_RDMA_WRITE, 0, SPAN(pair.requester->buffer, 0, size),
		       SPAN(pair.responder->buffer, 0, size));
}

/* Sends datagrams that are numbered by the letters from "a" on, under a rule at each end in turn. */
static void expect_arrivals(struct softib_rule rule, uint64_t hits, const char *expected)
{
	for (int received = 0; received < 2; received++) {
		struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD));
		struct endpoint *end = received ? pair.responder : pair.requester;
		struct softib_rule own = rule;
		int fd;

		describe("at the %s", received ? "receiver" : "sender");
		own.flags |= SOFTIB_ONE_QP | (received ? SOFTIB_RECEIVED : 0);
		own.qp = end->qp->qp_num;
		fd = rule_add(end->host, own);
		for (int i = 0; i < 2 * DATAGRAMS; i++)
			post_receive(pair.responder, i, SPAN(pair.responder->buffer, 0, KIB));
		for (int i = 0; i < DATAGRAMS; i++) {
			POST(pair.requester, IBV_WR_SEND_WITH_IMM, .immediate = 'a' + i,
			     .local = SPAN(pair.requester->buffer, 0, 100));
			expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
		}
		for (int i = 0; expected[i]; i++)
			CHECK_EQ(expect_receive_completion(pair.responder, i, IBV_WC_SUCCESS).imm_data,
				 expected[i]);
		WAIT_UNTIL(probe_progress(fd).seen == DATAGRAMS);
		rule_end(fd, hits);
		sleep_ms(QUIET_MS);
		expect_no_completion(pair.responder);
	}
}

#define RULE(kind, ...) ((struct softib_rule){ .fault = kind, __VA_ARGS__ })

TEST_CASE(drop)
{
	expect_arrivals(RULE(SOFTIB_FAULT_DROP, .after = 1, .every = 3, .count = 2), 2, "abcefhijkl");
}

TEST_CASE(duplicate)
{
	expect_arrivals(RULE(SOFTIB_FAULT_DUPLICATE, .every = 5), 2, "abcdeefghijjkl");
}

TEST_CASE(reorder)
{
	expect_arrivals(RULE(SOFTIB_FAULT_REORDER, .duration_ns = 30000 * MS), 6, "badcfehgjilk");
	/* Nothing overtakes the last. */
	expect_arrivals(RULE(SOFTIB_FAULT_REORDER, .after = DATAGRAMS - 1), 1, "abcdefghijkl");
}

TEST_CASE(corrupt)
{
	uint64_t before = host_counter(host_b(), "icrc_errors");

	expect_arrivals(RULE(SOFTIB_FAULT_CORRUPT, .every = 4), 3, "abcefgijk");
	expect_counter(host_b(), "icrc_errors", before + 2 * 3);
}

/* The victims are those for which SplitMix64 from that seed gives less than half its range. */
TEST_CASE(chance)
{
	expect_arrivals(RULE(SOFTIB_FAULT_DROP, .flags = SOFTIB_BY_CHANCE, .probability = 500000000,
			     .seed = 7), 9, "cdl");
}

TEST_CASE(delay)
{
	struct pair pair = pair_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	int fd = INJECT(host_a(), SOFTIB_FAULT_DELAY, OF(pair.requester), .duration_ns = 300 * MS);
	uint64_t start = now_ms();

	write_fresh(pair, 4 * KIB);
	CHECK_GE(now_ms() - start, 300);
	rule_end(fd, 4);
}

TEST_CASE(held_packets_go_on_when_their_rule_ends)
{
	struct pair pair = pair_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	int fd = INJECT(host_a(), SOFTIB_FAULT_DELAY, OF(pair.requester), .duration_ns = 60000 * MS);

	post_write(pair, 1, 3 * KIB);
	WAIT_UNTIL(probe_progress(fd).hits == 3);
	expect_details(pair.requester, "unacked_psn 16777213 in_flight 3 window 256 retries 0");
	expect_no_completion(pair.requester);
	close(fd);
	expect_send_completion(pair.requester, 1, IBV_WC_SUCCESS);
}

TEST_CASE(rules_count_packets_of_their_opcode_and_queue_pair)
{
	struct pair pair = pair_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	struct pair other = pair_open(OPTIONS());
	int all = INJECT(host_a(), SOFTIB_FAULT_DROP, OF(pair.requester), .after = -1);
	int middles = INJECT(host_b(), SOFTIB_FAULT_RNR_NAK, OF(pair.responder), .after = -1,
			     .opcodes[0] = 1 << WRITE_MIDDLE);

	write_fresh(pair, 16 * KIB);
	write_fresh(other, 16 * KIB);
	CHECK_EQ(probe_progress(all).seen, 16);
	CHECK_EQ(probe_progress(middles).seen, 14);
}

ISOLATED_CASE(endless_loss_exceeds_the_retries)
{
	struct pair pair = pair_open(OPTIONS(.timeout = 12, .retry_cnt = 2));
	int fd = INJECT(host_a(), SOFTIB_FAULT_DROP, OF(pair.requester));

	post_write(pair, 1, 8);
	expect_send_completion(pair.requester, 1, IBV_WC_RETRY_EXC_ERR);
	rule_end(fd, 3);
	expect_details(pair.requester, "error send_failed status RETRY_EXC_ERR");
	endpoint_move(pair.responder, IBV_QPS_ERR);
	expect_details(pair.responder, "error modified");
	pair_reconnect(pair);
	expect_details(pair.requester, " sent_pkts 3 rcvd_pkts 0 unacked_psn 65533 in_flight 0");
}

ISOLATED_CASE(rnr_nak)
{
	struct pair pair = pair_open(OPTIONS(.rnr_retry = 2, .timeout = NEVER_TIME_OUT));
	int fd = INJECT(host_b(), SOFTIB_FAULT_RNR_NAK, OF(pair.responder), .count = 2);

	expect_working(pair);
	rule_end(fd, 2);
	expect_details(pair.requester, "naks_sent 0 naks_rcvd 2");
	expect_details(pair.responder, "naks_sent 2 naks_rcvd 0");

	fd = INJECT(host_b(), SOFTIB_FAULT_RNR_NAK, OF(pair.responder));
	post_write(pair, 1, 8);
	expect_send_completion(pair.requester, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	rule_end(fd, 3);
	CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_RTS);
}

ISOLATED_CASE(fatal_naks)
{
	static const struct {
		enum softib_fault fault;
		enum ibv_wc_status status;
		enum ibv_event_type event;
		const char *details;
	} naks[] = {
		{ SOFTIB_FAULT_REMOTE_ACCESS, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR,
		  "error peer_violated_access" },
		{ SOFTIB_FAULT_REMOTE_OPERATION, IBV_WC_REM_OP_ERR, IBV_EVENT_QP_FATAL,
		  "error injected" },
		{ SOFTIB_FAULT_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR,
		  "error peer_sent_invalid_request" },
	};

	FOR_EACH(nak, naks) {
		struct pair pair = pair_open(OPTIONS());
		int fd = INJECT(host_b(), nak->fault, OF(pair.responder), .after = 1);

		write_fresh(pair, 100);
		spans_scramble(SPAN(pair.requester->buffer, 0, 100));
		post_write(pair, 1, 100);
		post_write(pair, 2, 100);
		expect_send_completion(pair.requester, 1, nak->status);
		expect_send_completion(pair.requester, 2, IBV_WC_WR_FLUSH_ERR);
		expect_async_event(host_b(), nak->event, pair.responder->qp);
		expect_details(pair.responder, nak->details);
		pair_verify(pair);
		rule_end(fd, 1);
	}
}

ISOLATED_CASE(send_completion)
{
	static const enum ibv_wc_status statuses[] = {
		IBV_WC_LOC_PROT_ERR, IBV_WC_RETRY_EXC_ERR, IBV_WC_REM_ABORT_ERR, IBV_WC_FATAL_ERR,
		IBV_WC_RESP_TIMEOUT_ERR, IBV_WC_GENERAL_ERR,
	};

	FOR_EACH(status, statuses) {
		struct pair pair = pair_open(OPTIONS());
		int fd = INJECT(host_a(), SOFTIB_FAULT_COMPLETION, OF(pair.requester),
				.value = *status, .opcodes[0] = 1 << READ_REQUEST);

		write_fresh(pair, 100);
		for (int id = 1; id <= 2; id++)
			POST(pair.requester, IBV_WR_RDMA_READ, .id = id, .unsignaled = true,
			     .local = SPAN(pair.requester->buffer, 200, 8),
			     .remote = SPAN(pair.responder->buffer, 200, 8));
		expect_send_completion(pair.requester, 1, *status);
		expect_send_completion(pair.requester, 2, IBV_WC_WR_FLUSH_ERR);
		CHECK_EQ(endpoint_state(pair.requester), IBV_QPS_ERR);
		pair_verify(pair);
		rule_end(fd, 1);
	}
}

ISOLATED_CASE(receive_completion)
{
	struct pair pair = pair_open(OPTIONS());
	int fd = INJECT(host_b(), SOFTIB_FAULT_COMPLETION, OF(pair.responder), .after = 1,
			.flags = SOFTIB_ONE_QP | SOFTIB_RECEIVED, .value = IBV_WC_LOC_PROT_ERR);

	expect_working(pair);
	for (int id = 1; id <= 2; id++)
		post_receive(pair.responder, id, SPAN(pair.responder->buffer, 0, 8));
	POST(pair.requester, IBV_WR_SEND, .local = SPAN(pair.requester->buffer, 0, 8));
	expect_receive_completion(pair.responder, 1, IBV_WC_LOC_PROT_ERR);
	expect_receive_completion(pair.responder, 2, IBV_WC_WR_FLUSH_ERR);
	expect_send_completion(pair.requester, 0, IBV_WC_REM_OP_ERR);
	expect_details(pair.responder, "error receive_failed status LOC_PROT_ERR");
	rule_end(fd, 1);
}

ISOLATED_CASE(qp_fatal)
{
	for (int at_once = 0; at_once < 2; at_once++) {
		struct pair pair = pair_open(OPTIONS());
		int fd;

		post_receive(pair.responder, 1, SPAN(pair.responder->buffer, 0, 8));
		fd = INJECT(host_b(), SOFTIB_FAULT_QP_FATAL, OF(pair.responder), .count = 1,
			    .flags = SOFTIB_ONE_QP | (at_once ? SOFTIB_AT_ONCE : SOFTIB_RECEIVED));
		if (!at_once) {
			CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_RTS);
			post_write(pair, 1, 8);
		}
		expect_async_event(host_b(), IBV_EVENT_QP_FATAL, pair.responder->qp);
		expect_receive_completion(pair.responder, 1, IBV_WC_WR_FLUSH_ERR);
		expect_details(pair.responder, "error injected");
		rule_end(fd, 1);
		pair_reconnect(pair);
		expect_working(pair);
	}
}

ISOLATED_CASE(cq_overrun)
{
	struct pair pair = pair_open(OPTIONS());
	int fd = INJECT(host_a(), SOFTIB_FAULT_CQ_OVERRUN, OF(pair.requester), .after = 1);
	void *elements[2] = { 0 };

	write_fresh(pair, 8);
	post_write(pair, 1, 8);
	/* The two come from different objects, so in any order. */
	for (int i = 0; i < 2; i++) {
		struct ibv_async_event event;

		CHECK(readable_within(host_a()->context->async_fd, HANG_TIMEOUT_MS));
		CHECK_SYS(ibv_get_async_event(host_a()->context, &event));
		CHECK(event.event_type == IBV_EVENT_CQ_ERR || event.event_type == IBV_EVENT_QP_FATAL);
		elements[event.event_type == IBV_EVENT_QP_FATAL] = event.element.cq;
		ibv_ack_async_event(&event);
	}
	CHECK(elements[0] == pair.requester->send_cq && elements[1] == pair.requester->qp);
	expect_details(pair.requester, "error cq_overrun");
	expect_no_completion(pair.requester);
	rule_end(fd, 1);
}

/* A subnet manager causes other events of the port meanwhile. */
static void await_port_event(const struct host *host, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		CHECK(readable_within(host->context->async_fd, HANG_TIMEOUT_MS));
		CHECK_SYS(ibv_get_async_event(host->context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	CHECK_EQ(event.element.port_num, PORT);
}

TEST_CASE(port_down_while_the_rule_lasts)
{
	struct pair pair = pair_open(OPTIONS(.timeout = 18));
	int fd = INJECT(host_b(), SOFTIB_FAULT_PORT_DOWN, .value = PORT, .flags = SOFTIB_AT_ONCE);

	CHECK_EQ(host_port_attr(host_b()).state, IBV_PORT_DOWN);
	await_port_event(host_b(), IBV_EVENT_PORT_ERR);
	post_write(pair, 1, 8);
	sleep_ms(QUIET_MS);
	expect_no_completion(pair.requester);
	rule_end(fd, 1);
	await_port_event(host_b(), IBV_EVENT_PORT_ACTIVE);
	expect_send_completion(pair.requester, 1, IBV_WC_SUCCESS);
}

TEST_CASE(port_down_for_a_time)
{
	struct pair pair = pair_open(OPTIONS(.timeout = 18));
	int fd = INJECT(host_a(), SOFTIB_FAULT_PORT_DOWN, OF(pair.requester), .value = PORT,
			.duration_ns = 300 * MS, .after = 2, .count = 1);
	uint64_t start = now_ms();

	write_fresh(pair, 16 * KIB);
	await_port_event(host_a(), IBV_EVENT_PORT_ERR);
	await_port_event(host_a(), IBV_EVENT_PORT_ACTIVE);
	CHECK_GE(now_ms() - start, 300);
	expect_working(pair);
	rule_end(fd, 1);
}

TEST_CASE(device_fatal)
{
	struct pair pair = pair_open(OPTIONS());
	struct ibv_async_event event;
	int fd;

	post_receive(pair.requester, 1, SPAN(pair.requester->buffer, 0, 8));
	fd = INJECT(host_a(), SOFTIB_FAULT_DEVICE_FATAL, .after = 1, .count = 1);
	write_fresh(pair, 8);
	post_write(pair, 2, 8);
	CHECK(readable_within(host_a()->context->async_fd, HANG_TIMEOUT_MS));
	CHECK_SYS(ibv_get_async_event(host_a()->context, &event));
	CHECK_EQ(event.event_type, IBV_EVENT_DEVICE_FATAL);
	expect_receive_completion(pair.requester, 1, IBV_WC_WR_FLUSH_ERR);
	CHECK_ERRNO(!ibv_create_cq(host_a()->context, 1, NULL, NULL, 0), EIO);
	rule_end(fd, 1);
	expect_working(pair_open(OPTIONS()));
}

static void *create_cq(void)
{
	return ibv_create_cq(host_a()->context, 1, NULL, NULL, 0);
}

static void *create_qp(void)
{
	struct ibv_cq *cq = CHECK_PTR(create_cq());
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 },
	};

	return ibv_create_qp(host_a()->pd, &attr);
}

static void *create_region(void)
{
	static char memory[8];

	return ibv_reg_mr(host_a()->pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE);
}

TEST_CASE(the_nth_creation_fails)
{
	static const struct {
		enum softib_fault fault;
		void *(*create)(void);
		int error;
	} creations[] = {
		{ SOFTIB_FAULT_CREATE_QP, create_qp, ENOMEM },
		{ SOFTIB_FAULT_CREATE_CQ, create_cq, ENOSPC },
		{ SOFTIB_FAULT_CREATE_MR, create_region, EAGAIN },
	};

	FOR_EACH(each, creations) {
		int fd = INJECT(host_a(), each->fault, .value = each->error, .after = 2, .count = 1);

		CHECK_PTR(each->create());
		CHECK_PTR(each->create());
		CHECK_ERRNO(!each->create(), each->error);
		CHECK_PTR(each->create());
		rule_end(fd, 1);
	}
}
