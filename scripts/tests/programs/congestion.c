// SPDX-License-Identifier: GPL-2.0
/* ECN and CNPs, against a scripted peer. */
#include <netinet/ip.h>

#include "lib/peer.h"

#define CNP_RESERVED 16
#define CNP PACKET(CONGESTION_NOTIFICATION, 0, .length = CNP_RESERVED)

static void expect_cnp(struct peer *peer)
{
	uint8_t expected[BTH_SIZE + CNP_RESERVED] = {
		CONGESTION_NOTIFICATION, 0, 0xff, 0xff,
		/* BECN */
		0x40, peer->qpn >> 16, peer->qpn >> 8, peer->qpn,
	};

	peer_receive(peer);
	CHECK_EQ(peer->received.length, sizeof(expected));
	CHECK(!memcmp(peer->received.bytes, expected, sizeof(expected)));
}

static void send_spoilt(struct peer *peer, const struct packet *packet)
{
	struct packet foreign = *packet;
	struct frame frame;

	peer_encode(peer, packet, &frame);
	wire_send(&peer->wire, &frame, WRONG_ICRC);
	wire_send(&peer->wire, &frame, WRONG_SOURCE);
	foreign.pkey = 0x8001;
	peer_send(peer, &foreign);
}

static uint8_t traffic_class_sent(enum ibv_qp_type type, uint8_t traffic_class)
{
	struct peer *peer = peer_open(OPTIONS(.type = type, .timeout = NEVER_TIME_OUT));
	struct endpoint *endpoint = peer->endpoint;

	endpoint_move(endpoint, IBV_QPS_RESET);
	endpoint->path.grh.traffic_class = traffic_class;
	if (type == IBV_QPT_UD)
		endpoint->ah = CHECK_PTR(ibv_create_ah(host_a()->pd, &endpoint->path));
	endpoint_advance(endpoint, IBV_QPS_RTS);
	POST(endpoint, IBV_WR_SEND, .local = SPAN(endpoint->buffer, 0, 8));
	peer_receive(peer);
	return peer->received.traffic_class;
}

TEST_CASE(only_connected_qps_become_ecn_capable)
{
	const uint8_t dscp = IPTOS_DSCP_AF31;

	CHECK_EQ(traffic_class_sent(IBV_QPT_RC, 0), IPTOS_ECN_ECT0);
	CHECK_EQ(traffic_class_sent(IBV_QPT_UC, dscp), dscp | IPTOS_ECN_ECT0);
	CHECK_EQ(traffic_class_sent(IBV_QPT_RC, dscp | IPTOS_ECN_ECT1), dscp | IPTOS_ECN_ECT1);
	CHECK_EQ(traffic_class_sent(IBV_QPT_RC, dscp | IPTOS_ECN_CE), dscp | IPTOS_ECN_ECT0);
	CHECK_EQ(traffic_class_sent(IBV_QPT_UD, dscp), dscp);
}

TEST_CASE(marked_request_is_answered_with_a_cnp)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC };

	FOR_EACH(type, types) {
		uint64_t marked = host_counter(host_a(), "np_ecn_marked_roce_packets");
		uint64_t sent = host_counter(host_a(), "np_cnp_sent");
		struct peer *peer = peer_open(OPTIONS(.type = *type));
		uint8_t opcode = SEND_ONLY | (*type == IBV_QPT_UC ? 0x20 : 0);

		post_receive(peer->endpoint, 1, SPAN(peer->endpoint->buffer, 0, KIB));
		peer->wire.traffic_class = IPTOS_ECN_CE;
		send_spoilt(peer, PACKET(opcode, 0, .length = 64));
		peer_expect_silence(peer);

		PEER_SEND(peer, opcode, 0, .length = 64);
		expect_cnp(peer);
		expect_receive_completion(peer->endpoint, 1, IBV_WC_SUCCESS);
		expect_counter(host_a(), "np_ecn_marked_roce_packets", marked + 1);
		expect_counter(host_a(), "np_cnp_sent", sent + 1);
	}
}

TEST_CASE(marked_read_response_is_answered_and_marked_ack_is_not)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	struct endpoint *endpoint = peer->endpoint;
	const struct span *word = SPAN(endpoint->buffer, 0, 8);

	peer->wire.traffic_class = IPTOS_ECN_CE;
	POST(endpoint, IBV_WR_SEND, .id = 1, .local = word);
	peer_expect(peer, SEND_ONLY, 0);
	peer_acknowledge(peer, 0, ACK);
	expect_send_completion(endpoint, 1, IBV_WC_SUCCESS);

	POST(endpoint, IBV_WR_RDMA_READ, .id = 2, .local = word, .remote = word);
	peer_expect(peer, READ_REQUEST, 1);
	PEER_SEND(peer, READ_RESPONSE_ONLY, 1, .syndrome = ACK, .length = 8);
	expect_cnp(peer);
	expect_send_completion(endpoint, 2, IBV_WC_SUCCESS);
}

TEST_CASE(only_a_valid_cnp_is_handled)
{
	uint64_t handled = host_counter(host_a(), "rp_cnp_handled");
	uint64_t ignored = host_counter(host_a(), "rp_cnp_ignored");
	struct peer *peer = peer_open(OPTIONS());

	send_spoilt(peer, CNP);
	PEER_SEND(peer, CONGESTION_NOTIFICATION, 0, .length = CNP_RESERVED - 4);
	peer_send(peer, CNP);
	peer_expect_silence(peer);
	expect_counter(host_a(), "rp_cnp_handled", handled + 1);
	expect_counter(host_a(), "rp_cnp_ignored", ignored);
}

/* Sends CNPs until a READ response has to wait for the pacer, however slow the guest is. */
TEST_CASE(cnps_hold_back_read_responses)
{
	const int packets = 16;
	uint64_t deferred = host_counter(host_a(), "send_deferred");
	struct peer *peer = peer_open(OPTIONS());
	struct patience patience = { 0 };

	for (int psn = 0; host_counter(host_a(), "send_deferred") == deferred; psn += packets) {
		keep_waiting(&patience, "a response to be held back");
		for (int i = 0; i < 50; i++) {
			peer_send(peer, CNP);
			sleep_ms(1);
		}
		PEER_SEND(peer, READ_REQUEST, psn, TARGETING(peer->endpoint->buffer, 0),
			  .dma_length = packets * KIB);
		for (int i = 0; i < packets; i++) {
			struct packet got = peer_expect(peer, read_response_opcode(i, packets), psn + i);

			CHECK(!memcmp(got.payload, peer->endpoint->buffer->model + i * KIB, KIB));
		}
	}
}

TEST_CASE(datagram_qp_ignores_a_cnp)
{
	uint64_t ignored = host_counter(host_a(), "rp_cnp_ignored");

	peer_send(peer_open(OPTIONS(.type = IBV_QPT_UD)), CNP);
	expect_counter(host_a(), "rp_cnp_ignored", ignored + 1);
}
