// SPDX-License-Identifier: GPL-2.0
/* An unreliable connection to a scripted peer: a gap costs one message, and nothing is answered. */
#include "lib/peer.h"

#define MTU KIB
#define RECEIVE_SIZE (3 * MTU)
#define UC(opcode) (0x20 | (opcode))

static const enum opcode three_packets[] = { SEND_FIRST, SEND_MIDDLE, SEND_LAST };

static struct peer *open_uc_peer(void)
{
	return peer_open(OPTIONS(.type = IBV_QPT_UC));
}

/* Sends a message of two packets, which must be the next to complete. */
static void expect_delivery(struct peer *peer, uint32_t psn, uint64_t receive_id)
{
	const uint8_t *message = peer_data() + 100 * KIB + psn;
	struct endpoint *endpoint = peer->endpoint;

	PEER_SEND(peer, UC(SEND_FIRST), psn, .payload = message, .length = MTU);
	PEER_SEND(peer, UC(SEND_LAST), psn + 1, .payload = message + MTU, .length = 5,
		  .ack_request = true);
	CHECK_EQ(expect_receive_completion(endpoint, receive_id, IBV_WC_SUCCESS).byte_len, MTU + 5);
	CHECK(!memcmp(endpoint->buffer->data, message, MTU + 5));
	peer_expect_silence(peer);
	expect_no_completion(endpoint);
}

TEST_CASE(lost_packet_drops_only_its_message)
{
	struct peer *peer = open_uc_peer();
	struct endpoint *endpoint = peer->endpoint;
	uint32_t psn = 0;

	/* With a spare receive always posted, using up one too many would show in the IDs. */
	post_receive(endpoint, 0, SPAN(endpoint->buffer, 0, RECEIVE_SIZE));
	for (uint32_t lost = 0; lost < ARRAY_SIZE(three_packets); lost++) {
		describe("losing packet %u", lost);
		post_receive(endpoint, lost + 1, SPAN(endpoint->buffer, 0, RECEIVE_SIZE));
		for (uint32_t i = 0; i < ARRAY_SIZE(three_packets); i++, psn++)
			if (i != lost)
				PEER_SEND(peer, UC(three_packets[i]), psn, .length = MTU);
		expect_delivery(peer, psn, lost);
		psn += 2;
	}
}

TEST_CASE(halves_of_two_messages_are_not_joined)
{
	struct peer *peer = open_uc_peer();

	post_receive(peer->endpoint, 0, SPAN(peer->endpoint->buffer, 0, RECEIVE_SIZE));
	PEER_SEND(peer, UC(SEND_FIRST), 0, .length = MTU);
	PEER_SEND(peer, UC(SEND_LAST), 3, .length = 8);
	expect_delivery(peer, 4, 0);
}

TEST_CASE(dropped_without_a_receive)
{
	struct peer *peer = open_uc_peer();

	PEER_SEND(peer, UC(SEND_ONLY), 0, .length = 8);
	peer_expect_silence(peer);
	post_receive(peer->endpoint, 0, SPAN(peer->endpoint->buffer, 0, RECEIVE_SIZE));
	expect_delivery(peer, 1, 0);
}

TEST_CASE(reliable_packet_is_misdirected)
{
	uint64_t misdirected = host_counter(host_a(), "misdirected_pkts");
	struct peer *peer = open_uc_peer();

	post_receive(peer->endpoint, 0, SPAN(peer->endpoint->buffer, 0, RECEIVE_SIZE));
	PEER_SEND(peer, SEND_ONLY, 0, .length = 8, .ack_request = true);
	expect_counter(host_a(), "misdirected_pkts", misdirected + 1);
	expect_delivery(peer, 0, 0);
}

TEST_CASE(send_completes_unacknowledged)
{
	struct peer *peer = open_uc_peer();
	struct buffer *buffer = peer->endpoint->buffer;

	POST(peer->endpoint, IBV_WR_SEND, .local = SPAN(buffer, 0, 3 * MTU));
	expect_send_completion(peer->endpoint, 0, IBV_WC_SUCCESS);
	for (uint32_t psn = 0; psn < ARRAY_SIZE(three_packets); psn++) {
		struct packet packet = peer_expect(peer, UC(three_packets[psn]), psn);

		CHECK_EQ(packet.length, MTU);
		CHECK(!memcmp(packet.payload, buffer->model + psn * MTU, MTU));
	}
	peer_expect_silence(peer);
}
