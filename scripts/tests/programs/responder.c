// SPDX-License-Identifier: GPL-2.0
/* How a responder answers a scripted requester that repeats, skips and breaks the rules. */
#include <endian.h>

#include "lib/peer.h"
#include "lib/transfer.h"

#define MTU KIB

static void expect_read_response(struct peer *peer, uint32_t psn, size_t offset, uint32_t packets)
{
	for (uint32_t i = 0; i < packets; i++) {
		enum opcode opcode = read_response_opcode(i, packets);
		struct packet response = peer_expect(peer, opcode, psn + i);

		CHECK_EQ(response.length, MTU);
		CHECK(!memcmp(response.payload, peer->endpoint->buffer->model + offset + i * MTU,
			      MTU));
	}
}

static void send_write(const struct peer *peer, uint32_t psn, size_t offset)
{
	PEER_SEND(peer, WRITE_ONLY, psn, TARGETING(peer->endpoint->buffer, offset),
		  .dma_length = 64, .length = 64, .ack_request = true);
}

static struct packet complete_write(struct peer *peer, uint32_t psn, size_t offset)
{
	send_write(peer, psn, offset);
	model_store(SPAN(peer->endpoint->buffer, offset, 64), peer_data(), 64);
	return peer_expect_ack(peer, psn);
}

TEST_CASE(acknowledgements_count_messages)
{
	struct peer *peer = peer_open(OPTIONS());

	for (uint32_t psn = 0; psn < 5; psn++)
		CHECK_EQ(complete_write(peer, psn, psn * 100).msn, psn + 1);
	buffer_verify(peer->endpoint->buffer);
}

TEST_CASE(duplicate_send_is_only_acknowledged)
{
	uint64_t duplicates = host_counter(host_a(), "duplicate_request");
	struct peer *peer = peer_open(OPTIONS());
	struct endpoint *endpoint = peer->endpoint;
	const struct span *first = SPAN(endpoint->buffer, 0, 64);

	post_receive(endpoint, 0, first);
	post_receive(endpoint, 1, SPAN(endpoint->buffer, KIB, 64));
	for (int copy = 0; copy < 2; copy++) {
		PEER_SEND(peer, SEND_ONLY_IMMEDIATE, 0, .length = 61, .immediate = 0x01020304,
			  .ack_request = true);
		peer_expect_ack(peer, 0);
	}

	CHECK_EQ(expect_receive_completion(endpoint, 0, IBV_WC_SUCCESS).imm_data,
		 htobe32(0x01020304));
	expect_counter(host_a(), "duplicate_request", duplicates + 1);
	expect_no_completion(endpoint);
	model_store(first, peer_data(), 61);
	buffer_verify(endpoint->buffer);
}

TEST_CASE(duplicate_write_is_not_applied)
{
	struct peer *peer = peer_open(OPTIONS());

	complete_write(peer, 0, 0);
	spans_scramble(SPAN(peer->endpoint->buffer, 0, 64));
	send_write(peer, 0, 0);
	peer_expect_ack(peer, 0);
	buffer_verify(peer->endpoint->buffer);
}

TEST_CASE(duplicate_read_is_replayed)
{
	struct peer *peer = peer_open(OPTIONS());
	struct buffer *buffer = peer->endpoint->buffer;

	PEER_SEND(peer, READ_REQUEST, 0, TARGETING(buffer, 5), .dma_length = 4 * MTU);
	expect_read_response(peer, 0, 5, 4);
	complete_write(peer, 4, 8 * KIB);

	/* From each packet on, as after the loss of that one. */
	for (uint32_t psn = 0; psn < 4; psn++) {
		describe("replaying from PSN %u", psn);
		PEER_SEND(peer, READ_REQUEST, psn, TARGETING(buffer, 5 + psn * MTU),
			  .dma_length = (4 - psn) * MTU);
		expect_read_response(peer, psn, 5 + psn * MTU, 4 - psn);
	}
	complete_write(peer, 5, 9 * KIB);
}

ISOLATED_CASE(duplicate_read_is_checked_again)
{
	struct peer *peer = peer_open(OPTIONS());
	struct buffer *buffer = peer->endpoint->buffer;
	const struct packet *read = PACKET(READ_REQUEST, 0, TARGETING(buffer, 0),
					   .dma_length = MTU);

	peer_send(peer, read);
	expect_read_response(peer, 0, 0, 1);
	buffer_deregister(buffer);
	peer_send(peer, read);
	/* The network may have made the copy, so it must not fail the QP either. */
	peer_expect_silence(peer);
	CHECK_EQ(endpoint_state(peer->endpoint), IBV_QPS_RTS);
}

TEST_CASE(duplicate_atomic_gets_the_saved_result)
{
	const uint32_t atomics = 4;
	struct peer *peer = peer_open(OPTIONS(.rd_atomic = atomics));
	struct buffer *buffer = peer->endpoint->buffer;
	uint64_t originals[atomics];

	for (uint32_t psn = 0; psn < atomics; psn++)
		originals[psn] = model_fetch_add(SPAN(buffer, 8, 8), 1000 + psn);
	for (int copy = 0; copy < 3; copy++) {
		for (uint32_t psn = 0; psn < atomics; psn++) {
			describe("copy %d of PSN %u", copy, psn);
			PEER_SEND(peer, FETCH_ADD, psn, TARGETING(buffer, 8),
				  .swap_add = 1000 + psn);
			CHECK_EQ(peer_expect(peer, ATOMIC_ACKNOWLEDGE, psn).original,
				 originals[psn]);
		}
	}
	buffer_verify(buffer);
}

TEST_CASE(one_sequence_nak_for_each_gap)
{
	struct peer *peer = peer_open(OPTIONS());

	for (uint32_t missing = 0; missing < 2; missing++) {
		for (uint32_t psn = missing + 1; psn < missing + 5; psn++)
			send_write(peer, psn, KIB);
		peer_expect_nak(peer, missing, NAK_SEQUENCE);
		peer_expect_silence(peer);
		complete_write(peer, missing, 0);
	}
	buffer_verify(peer->endpoint->buffer);
}

/* The packets end with the offending one. */
static void expect_refusal(struct peer *peer, const struct packet *packets, size_t count)
{
	for (uint32_t psn = 0; psn < count; psn++) {
		struct packet packet = packets[psn];

		packet.psn = psn;
		packet.address += peer->endpoint->buffer->iova;
		packet.rkey = peer->endpoint->buffer->rkey;
		peer_send(peer, &packet);
	}
	peer_expect_nak(peer, count - 1, NAK_INVALID_REQUEST);
	WAIT_UNTIL(endpoint_state(peer->endpoint) == IBV_QPS_ERR);
}

/* Only the first "writable" bytes of the buffer may change. */
static void expect_invalid_request(const char *what, uint32_t writable,
				   const struct packet *packets, size_t count)
{
	struct peer *peer = peer_open(OPTIONS());
	struct endpoint *endpoint = peer->endpoint;
	struct ibv_wc wc;

	describe("%s", what);
	post_receive(endpoint, 0, SPAN(endpoint->buffer, 0, 4 * MTU));
	expect_refusal(peer, packets, count);

	/* The error is reported once: by the receive if it was in use, or else by an event. */
	WAIT_UNTIL(ibv_poll_cq(endpoint->recv_cq, 1, &wc));
	if (wc.status == IBV_WC_WR_FLUSH_ERR)
		expect_async_event(host_a(), IBV_EVENT_QP_REQ_ERR, endpoint->qp);
	else
		CHECK(wc.status == IBV_WC_REM_INV_REQ_ERR || wc.status == IBV_WC_LOC_LEN_ERR);
	expect_no_async_event(host_a());

	spans_scramble(SPAN(endpoint->buffer, 0, writable));
	buffer_verify(endpoint->buffer);
}

#define EXPECT_INVALID_REQUEST(what, writable, ...) ({				\
	const struct packet packets_[] = { __VA_ARGS__ };			\
										\
	expect_invalid_request(what, writable, packets_, ARRAY_SIZE(packets_));	\
})

ISOLATED_CASE(bad_opcode_sequences)
{
	const struct packet send_first = { SEND_FIRST, .length = MTU };
	const struct packet write_first = { WRITE_FIRST, .dma_length = 2 * MTU, .length = MTU };

	EXPECT_INVALID_REQUEST("SEND MIDDLE first", 0, { SEND_MIDDLE, .length = MTU });
	EXPECT_INVALID_REQUEST("SEND LAST first", 0, { SEND_LAST, .length = 4 });
	EXPECT_INVALID_REQUEST("WRITE MIDDLE first", 0, { WRITE_MIDDLE, .length = MTU });
	EXPECT_INVALID_REQUEST("WRITE LAST first", 0, { WRITE_LAST, .length = 4 });
	EXPECT_INVALID_REQUEST("two SEND FIRSTs", MTU, send_first, send_first);
	EXPECT_INVALID_REQUEST("WRITE ends a SEND", MTU, send_first, { WRITE_LAST, .length = 4 });
	EXPECT_INVALID_REQUEST("SEND ends a WRITE", MTU, write_first, { SEND_LAST, .length = MTU });
	EXPECT_INVALID_REQUEST("READ in a WRITE", MTU, write_first,
			       { READ_REQUEST, .dma_length = 4 });
	EXPECT_INVALID_REQUEST("atomic in a SEND", MTU, send_first,
			       { FETCH_ADD, .address = 8 * KIB, .swap_add = 1 });
}

ISOLATED_CASE(bad_lengths)
{
	const struct packet write_first = { WRITE_FIRST, .dma_length = MTU + 8, .length = MTU };

	EXPECT_INVALID_REQUEST("short SEND FIRST", 0, { SEND_FIRST, .length = MTU - 4 });
	EXPECT_INVALID_REQUEST("padded SEND FIRST", 0, { SEND_FIRST, .length = MTU - 1 });
	EXPECT_INVALID_REQUEST("SEND over the MTU", 0, { SEND_ONLY, .length = MTU + 4 });
	EXPECT_INVALID_REQUEST("short SEND MIDDLE", MTU, { SEND_FIRST, .length = MTU },
			       { SEND_MIDDLE, .length = 8 });
	EXPECT_INVALID_REQUEST("WRITE longer than announced", 8,
			       { WRITE_ONLY, .dma_length = 8, .length = 64 });
	EXPECT_INVALID_REQUEST("WRITE shorter than announced", 8,
			       { WRITE_ONLY, .dma_length = 64, .length = 8 });
	EXPECT_INVALID_REQUEST("WRITE MIDDLE past the end", MTU + 8, write_first,
			       { WRITE_MIDDLE, .length = MTU });
	EXPECT_INVALID_REQUEST("WRITE LAST short of the end", MTU + 8, write_first,
			       { WRITE_LAST, .length = 4 });
}
