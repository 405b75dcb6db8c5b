// SPDX-License-Identifier: GPL-2.0
/* What a requester sends, and how it completes, when a scripted responder is unhelpful. */
#include "lib/peer.h"
#include "lib/transfer.h"

#define SHORT_TIMEOUT 12
/* 0.32 ms */
#define SHORT_RNR_NAK (RNR_NAK | 10)

static void post_send(const struct peer *peer, uint64_t id, uint32_t size)
{
	POST(peer->endpoint, IBV_WR_SEND, .id = id, .local = SPAN(peer->endpoint->buffer, 0, size));
}

static void post_read(const struct peer *peer, uint64_t id, const struct span *target)
{
	model_store(target, peer_data(), target->length);
	POST(peer->endpoint, IBV_WR_RDMA_READ, .id = id, .local = target);
}

static void expect_done(const struct peer *peer, uint64_t id)
{
	expect_send_completion(peer->endpoint, id, IBV_WC_SUCCESS);
}

static void expect_given_up(struct peer *peer, uint64_t id, enum ibv_wc_status status)
{
	expect_send_completion(peer->endpoint, id, status);
	CHECK_EQ(endpoint_state(peer->endpoint), IBV_QPS_ERR);
	peer_expect_silence(peer);
}

/* Sends one message of three packets, and takes them in. */
static struct peer *open_with_unacknowledged_send(void)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));

	post_send(peer, 0, 3 * KIB);
	peer_expect(peer, SEND_FIRST, 0);
	peer_expect(peer, SEND_MIDDLE, 1);
	CHECK(peer_expect(peer, SEND_LAST, 2).ack_request);
	return peer;
}

ISOLATED_CASE(retry_count_is_exact)
{
	static const uint8_t retry_counts[] = { 0, 1, 3, 7 };
	uint64_t exceeded = host_counter(host_a(), "retry_exceeded_err");

	FOR_EACH(retries, retry_counts) {
		struct peer *peer = peer_open(OPTIONS(.timeout = SHORT_TIMEOUT,
						      .retry_cnt = *retries));

		describe("retry_cnt %u", *retries);
		post_send(peer, 0, 64);
		for (int sent = 0; sent <= *retries; sent++)
			peer_expect(peer, SEND_ONLY, 0);
		expect_given_up(peer, 0, IBV_WC_RETRY_EXC_ERR);
	}
	expect_counter(host_a(), "retry_exceeded_err", exceeded + ARRAY_SIZE(retry_counts));
}

TEST_CASE(progress_renews_the_retries)
{
	const uint8_t retries = 4;
	const uint32_t messages = retries + 2;
	struct peer *peer = peer_open(OPTIONS(.timeout = 14, .retry_cnt = retries));

	for (uint32_t id = 0; id < messages; id++)
		post_send(peer, id, 64);
	/* Each message costs a timeout, and the send queue is never idle in between. */
	for (uint32_t id = 0; id < messages; id++) {
		uint64_t timeouts = host_counter(host_a(), "completer_retry_err");

		WAIT_UNTIL(host_counter(host_a(), "completer_retry_err") > timeouts);
		peer_acknowledge(peer, id, ACK);
		expect_done(peer, id);
	}
}

TEST_CASE(timeout_zero_never_retries)
{
	struct peer *peer = open_with_unacknowledged_send();

	sleep_ms(3 * QUIET_MS);
	peer_expect_silence(peer);
	expect_no_completion(peer->endpoint);
	peer_acknowledge(peer, 2, ACK);
	expect_done(peer, 0);
}

static void refuse_as_not_ready(struct peer *peer, uint32_t psn, int times)
{
	while (times--) {
		peer_expect(peer, SEND_ONLY, psn);
		peer_acknowledge(peer, psn, SHORT_RNR_NAK);
	}
}

static void deliver_after_refusals(struct peer *peer, uint32_t psn, int refusals)
{
	post_send(peer, psn, 64);
	refuse_as_not_ready(peer, psn, refusals);
	peer_expect(peer, SEND_ONLY, psn);
	peer_acknowledge(peer, psn, ACK);
	expect_done(peer, psn);
}

ISOLATED_CASE(rnr_retry_count_is_exact)
{
	static const uint8_t retry_counts[] = { 0, 1, 6 };
	uint64_t exceeded = host_counter(host_a(), "retry_rnr_exceeded_err");

	FOR_EACH(retries, retry_counts) {
		struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT, .retry_cnt = 0,
						      .rnr_retry = *retries));

		describe("rnr_retry %u", *retries);
		/* Uses up every retry, which its success must renew. */
		deliver_after_refusals(peer, 0, *retries);
		post_send(peer, 1, 64);
		refuse_as_not_ready(peer, 1, *retries + 1);
		expect_given_up(peer, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	}
	expect_counter(host_a(), "retry_rnr_exceeded_err", exceeded + ARRAY_SIZE(retry_counts));
}

TEST_CASE(rnr_retry_seven_is_endless)
{
	deliver_after_refusals(peer_open(OPTIONS(.timeout = NEVER_TIME_OUT, .retry_cnt = 0,
						 .rnr_retry = ENDLESS_RNR_RETRY)), 0, 40);
}

TEST_CASE(rnr_delay_is_honoured)
{
	const uint8_t wait_327_ms = 30;
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	uint64_t refused_at;

	post_send(peer, 0, 64);
	peer_expect(peer, SEND_ONLY, 0);
	refused_at = now_ms();
	peer_acknowledge(peer, 0, RNR_NAK | wait_327_ms);
	peer_expect(peer, SEND_ONLY, 0);
	CHECK_GE(now_ms() - refused_at, 327);
}

TEST_CASE(sequence_nak_resends_from_its_psn)
{
	struct peer *peer = open_with_unacknowledged_send();
	struct packet resent;

	peer_acknowledge(peer, 1, NAK_SEQUENCE);
	resent = peer_expect(peer, SEND_MIDDLE, 1);
	CHECK_EQ(resent.length, KIB);
	CHECK(!memcmp(resent.payload, peer->endpoint->buffer->model + KIB, KIB));
	peer_expect(peer, SEND_LAST, 2);
	expect_no_completion(peer->endpoint);
	peer_acknowledge(peer, 2, ACK);
	expect_done(peer, 0);
}

TEST_CASE(acknowledgements_of_nothing_are_ignored)
{
	static const uint32_t unsent_psns[] = { -1, 3, 1000, PSN_MASK / 2 + 2 };
	struct peer *peer = open_with_unacknowledged_send();

	FOR_EACH(psn, unsent_psns) {
		peer_acknowledge(peer, *psn, ACK);
		peer_acknowledge(peer, *psn, NAK_REMOTE_ACCESS);
	}
	peer_expect_silence(peer);
	expect_no_completion(peer->endpoint);
	peer_acknowledge(peer, 2, ACK);
	expect_done(peer, 0);
}

ISOLATED_CASE(fatal_nak_fails_the_request_it_names)
{
	static const struct {
		uint8_t syndrome;
		enum ibv_wc_status status;
	} naks[] = {
		{ NAK_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR },
		{ NAK_REMOTE_ACCESS, IBV_WC_REM_ACCESS_ERR },
		{ NAK_REMOTE_OPERATION, IBV_WC_REM_OP_ERR },
	};

	FOR_EACH(nak, naks) {
		struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));

		describe("syndrome %#x", nak->syndrome);
		for (uint32_t id = 0; id < 3; id++) {
			post_send(peer, id, 64);
			peer_expect(peer, SEND_ONLY, id);
		}
		peer_acknowledge(peer, 1, nak->syndrome);
		expect_done(peer, 0);
		expect_given_up(peer, 1, nak->status);
		expect_send_completion(peer->endpoint, 2, IBV_WC_WR_FLUSH_ERR);
	}
}

TEST_CASE(lost_read_response_is_requested_again)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	struct packet request;

	post_read(peer, 0, SPAN(peer->endpoint->buffer, 1, 3 * KIB));
	peer_expect(peer, READ_REQUEST, 0);
	PEER_SEND(peer, READ_RESPONSE_FIRST, 0, .syndrome = ACK, .length = KIB);
	PEER_SEND(peer, READ_RESPONSE_LAST, 2, .syndrome = ACK, .length = KIB);

	request = peer_expect(peer, READ_REQUEST, 1);
	CHECK_EQ(request.address, KIB);
	CHECK_EQ(request.dma_length, 2 * KIB);
	peer_answer_read(peer, &request);
	expect_done(peer, 0);
	buffer_verify(peer->endpoint->buffer);
}

TEST_CASE(later_ack_does_not_complete_an_atomic)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	const struct span *result = SPAN(peer->endpoint->buffer, KIB, 8);
	const uint64_t original = 0x0102030405060708;

	POST(peer->endpoint, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = result, .compare_add = 5);
	post_send(peer, 1, 64);
	peer_expect(peer, FETCH_ADD, 0);
	peer_expect(peer, SEND_ONLY, 1);
	peer_acknowledge(peer, 1, ACK);

	CHECK_EQ(peer_expect(peer, FETCH_ADD, 0).swap_add, 5);
	expect_no_completion(peer->endpoint);
	PEER_SEND(peer, ATOMIC_ACKNOWLEDGE, 0, .syndrome = ACK, .original = original);
	peer_expect(peer, SEND_ONLY, 1);
	peer_acknowledge(peer, 1, ACK);
	expect_done(peer, 0);
	expect_done(peer, 1);
	model_store(result, &original, sizeof(original));
	buffer_verify(peer->endpoint->buffer);
}

ISOLATED_CASE(read_response_to_a_send_is_a_bad_response)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));

	post_send(peer, 0, 64);
	peer_expect(peer, SEND_ONLY, 0);
	PEER_SEND(peer, READ_RESPONSE_ONLY, 0, .syndrome = ACK, .length = 64);
	expect_given_up(peer, 0, IBV_WC_BAD_RESP_ERR);
	buffer_verify(peer->endpoint->buffer);
}

ISOLATED_CASE(oversized_read_response_stays_in_bounds)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	struct buffer *buffer = peer->endpoint->buffer;
	struct ibv_wc wc;

	post_read(peer, 0, SPAN(buffer, 0, 64));
	peer_expect(peer, READ_REQUEST, 0);
	PEER_SEND(peer, READ_RESPONSE_ONLY, 0, .syndrome = ACK, .length = 128);
	WAIT_UNTIL(ibv_poll_cq(peer->endpoint->send_cq, 1, &wc));
	CHECK(wc.status == IBV_WC_LOC_LEN_ERR || wc.status == IBV_WC_BAD_RESP_ERR);

	/* The target of a failed READ may hold anything. */
	spans_scramble(SPAN(buffer, 0, 64));
	buffer_verify(buffer);
}

TEST_CASE(outstanding_reads_are_limited)
{
	const uint32_t limit = 4, reads = limit + 2;
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT, .rd_atomic = limit));
	struct packet requests[reads];
	uint32_t requested = 0;

	for (uint32_t id = 0; id < reads; id++)
		post_read(peer, id, SPAN(peer->endpoint->buffer, id * 100, 64));
	for (uint32_t id = 0; id < reads; id++) {
		for (; requested < reads && requested < id + limit; requested++)
			requests[requested] = peer_expect(peer, READ_REQUEST, requested);
		peer_expect_silence(peer);
		peer_answer_read(peer, &requests[id]);
		expect_done(peer, id);
	}
	buffer_verify(peer->endpoint->buffer);
}

TEST_CASE(fence_waits_for_reads)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	const struct span *span = SPAN(peer->endpoint->buffer, 0, 64);
	struct packet read;

	post_read(peer, 0, span);
	post_send(peer, 1, 0);
	POST(peer->endpoint, IBV_WR_SEND, .id = 2, .local = span, .flags = IBV_SEND_FENCE);
	read = peer_expect(peer, READ_REQUEST, 0);
	peer_expect(peer, SEND_ONLY, 1);
	peer_expect_silence(peer);

	peer_answer_read(peer, &read);
	CHECK(!memcmp(peer_expect(peer, SEND_ONLY, 2).payload, peer_data(), span->length));
}

TEST_CASE(draining_finishes_what_has_started)
{
	struct peer *peer = open_with_unacknowledged_send();

	endpoint_drain(peer->endpoint);
	post_send(peer, 1, 64);
	peer_acknowledge(peer, 2, NAK_SEQUENCE);
	peer_expect(peer, SEND_LAST, 2);
	peer_expect_silence(peer);
	expect_no_async_event(host_a());
	CHECK(endpoint_query(peer->endpoint).sq_draining);

	peer_acknowledge(peer, 2, ACK);
	expect_done(peer, 0);
	expect_async_event(host_a(), IBV_EVENT_SQ_DRAINED, peer->endpoint->qp);
	CHECK(!endpoint_query(peer->endpoint).sq_draining);
	peer_expect_silence(peer);

	endpoint_resume(peer->endpoint);
	peer_expect(peer, SEND_ONLY, 3);
}
