// SPDX-License-Identifier: GPL-2.0
/*
 * The PSN window: a requester has exactly WINDOW packets unacknowledged, wherever the PSNs wrap.
 * The responder is scripted, so ACKs come only when the case says so.
 */
#include <sys/param.h>

#include "lib/peer.h"

#define WINDOW 256
#define READ_SPLIT 128
#define MTU 256
#define PACKETS 700

/* The wrap comes at once, inside the first window, at its edge, and while it slides. */
static const uint32_t packets_before_wrap[] = { 1, 100, WINDOW, WINDOW + 5 };

static struct peer *open_before_wrap(uint32_t packets)
{
	describe("starting %u PSNs before the wrap", packets);
	return peer_open(OPTIONS(.psn = PSN_MASK + 1 - packets, .mtu = IBV_MTU_256,
				 .timeout = NEVER_TIME_OUT, .buffer_size = PACKETS * MTU,
				 .cap.max_send_wr = PACKETS, .rd_atomic = MAX_RD_ATOMIC));
}

/* Exactly the packets from "first" to before "end" must come, each with its part of the buffer. */
static void expect_packets(struct peer *peer, uint32_t first, uint32_t end)
{
	bool ack_requested = false;

	for (uint32_t psn = first; psn < end; psn++) {
		struct packet packet = peer_receive(peer);

		CHECK_EQ(packet.psn, psn);
		CHECK_EQ(packet.length, MTU);
		CHECK(!memcmp(packet.payload, peer->endpoint->buffer->model + psn * MTU, MTU));
		ack_requested |= packet.ack_request;
	}
	peer_expect_silence(peer);
	/* A full window in which nothing asks for an ACK would never open. */
	if (end - first == WINDOW)
		CHECK(ack_requested);
}

static void slide_window_over_writes(uint32_t packets_each)
{
	/* How many packets are acknowledged at each step. */
	static const uint32_t steps[] = { 0, 1, 100, 100 + WINDOW, 100 + 2 * WINDOW };

	FOR_EACH(distance, packets_before_wrap) {
		struct peer *peer = open_before_wrap(*distance);
		struct endpoint *endpoint = peer->endpoint;
		uint32_t sent = 0;

		for (uint32_t psn = 0; psn < PACKETS; psn += packets_each)
			POST(endpoint, IBV_WR_RDMA_WRITE,
			     .unsignaled = psn + packets_each < PACKETS,
			     .local = SPAN(endpoint->buffer, psn * MTU, packets_each * MTU));

		FOR_EACH(acknowledged, steps) {
			uint32_t limit = MIN(*acknowledged + WINDOW, PACKETS);

			if (*acknowledged)
				peer_acknowledge(peer, *acknowledged - 1, ACK);
			expect_packets(peer, sent, limit);
			sent = limit;
		}
		expect_no_completion(endpoint);
		peer_acknowledge(peer, PACKETS - 1, ACK);
		expect_send_completion(endpoint, 0, IBV_WC_SUCCESS);
	}
}

TEST_CASE(one_large_write)
{
	slide_window_over_writes(PACKETS);
}

TEST_CASE(many_small_writes)
{
	slide_window_over_writes(1);
}

static struct packet read_request_at(uint32_t psn)
{
	return *PACKET(READ_REQUEST, psn, .address = psn * MTU,
		       .dma_length = MIN(READ_SPLIT, PACKETS - psn) * MTU);
}

/* Exactly the requests for the packets from "first" to before "end" must come. */
static void expect_read_requests(struct peer *peer, uint32_t first, uint32_t end)
{
	for (uint32_t psn = first; psn < end; psn += READ_SPLIT) {
		struct packet request = peer_expect(peer, READ_REQUEST, psn);

		CHECK_EQ(request.address, read_request_at(psn).address);
		CHECK_EQ(request.dma_length, read_request_at(psn).dma_length);
	}
	peer_expect_silence(peer);
}

TEST_CASE(one_large_read)
{
	FOR_EACH(distance, packets_before_wrap) {
		struct peer *peer = open_before_wrap(*distance);
		const struct span *target = SPAN(peer->endpoint->buffer, 0, PACKETS * MTU);
		uint32_t requested = 0;

		POST(peer->endpoint, IBV_WR_RDMA_READ, .local = target);
		for (uint32_t answered = 0; answered < PACKETS; answered += READ_SPLIT) {
			struct packet oldest = read_request_at(answered);
			uint32_t limit = MIN(answered + WINDOW, PACKETS);

			expect_read_requests(peer, requested, limit);
			requested = limit;
			peer_answer_read(peer, &oldest);
		}
		expect_send_completion(peer->endpoint, 0, IBV_WC_SUCCESS);
		model_store(target, peer_data(), target->length);
		buffer_verify(target->buffer);
	}
}

TEST_CASE(read_waits_until_its_responses_fit)
{
	const uint32_t written = WINDOW - 9, read = 10;
	struct peer *peer = open_before_wrap(written + 2);
	struct endpoint *endpoint = peer->endpoint;
	struct packet request;

	POST(endpoint, IBV_WR_RDMA_WRITE, .local = SPAN(endpoint->buffer, 0, written * MTU));
	POST(endpoint, IBV_WR_RDMA_READ,
	     .local = SPAN(endpoint->buffer, written * MTU, read * MTU));
	expect_packets(peer, 0, written);

	peer_acknowledge(peer, 0, ACK);
	request = peer_expect(peer, READ_REQUEST, written);
	CHECK_EQ(request.dma_length, read * MTU);
}
