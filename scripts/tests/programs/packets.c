// SPDX-License-Identifier: GPL-2.0
/* A malformed or misdirected packet is counted and dropped, and its target QP never notices. */
#include "lib/peer.h"
#include "lib/random.h"
#include "lib/transfer.h"

#define BTH_VERSION_BYTE 1
#define BTH_PAD_SHIFT 4
#define RETH_SIZE 16

enum drop_reason { MALFORMED, BAD_ICRC, MISDIRECTED, DROP_REASONS };

static const char *const drop_counters[DROP_REASONS] = {
	[MALFORMED] = "malformed_pkts",
	[BAD_ICRC] = "icrc_errors",
	[MISDIRECTED] = "misdirected_pkts",
};

/* A QP with a receive posted, and the counts that dropping every packet so far should give. */
struct target {
	struct peer *peer;
	uint64_t drops[DROP_REASONS];
};

static struct target target_open(void)
{
	struct target target = { .peer = peer_open(OPTIONS()) };
	struct endpoint *endpoint = target.peer->endpoint;

	post_receive(endpoint, 0, SPAN(endpoint->buffer, 0, KIB));
	for (int reason = 0; reason < DROP_REASONS; reason++)
		target.drops[reason] = host_counter(host_a(), drop_counters[reason]);
	return target;
}

/* The packet that the QP expects next, which cases then spoil. */
static struct packet good_write(const struct target *target)
{
	return *PACKET(WRITE_ONLY, 0, TARGETING(target->peer->endpoint->buffer, 0), .length = 64,
		       .dma_length = 64, .ack_request = true);
}

static struct frame frame_of(const struct target *target, struct packet packet)
{
	struct frame frame;

	peer_encode(target->peer, &packet, &frame);
	return frame;
}

static void send_doomed(struct target *target, struct frame frame, enum wire_fault fault,
			enum drop_reason reason)
{
	wire_send(&target->peer->wire, &frame, fault);
	target->drops[reason]++;
}

static void expect_untouched(const struct target *target)
{
	struct endpoint *endpoint = target->peer->endpoint;
	struct packet write = good_write(target);

	peer_expect_silence(target->peer);
	expect_no_completion(endpoint);
	expect_no_async_event(host_a());
	buffer_verify(endpoint->buffer);

	peer_send(target->peer, &write);
	peer_expect_ack(target->peer, 0);
	model_store(SPAN(endpoint->buffer, 0, write.length), peer_data(), write.length);
	buffer_verify(endpoint->buffer);
}

static void expect_all_dropped(const struct target *target)
{
	for (int reason = 0; reason < DROP_REASONS; reason++)
		expect_counter(host_a(), drop_counters[reason], target->drops[reason]);
	expect_untouched(target);
}

ISOLATED_CASE(truncated)
{
	struct target target = target_open();
	struct frame frame = frame_of(&target, good_write(&target));

	for (frame.length = 0; frame.length < ICRC_SIZE; frame.length++)
		send_doomed(&target, frame, MISSING_ICRC, MALFORMED);
	for (frame.length = 0; frame.length < BTH_SIZE + RETH_SIZE; frame.length++)
		send_doomed(&target, frame, NO_FAULT, MALFORMED);
	expect_all_dropped(&target);
}

ISOLATED_CASE(wrong_icrc)
{
	struct target target = target_open();

	send_doomed(&target, frame_of(&target, good_write(&target)), WRONG_ICRC, BAD_ICRC);
	send_doomed(&target, frame_of(&target, *PACKET(SEND_ONLY, 0, .length = KIB)), WRONG_ICRC,
		    BAD_ICRC);
	expect_all_dropped(&target);
}

ISOLATED_CASE(unknown_transport_version)
{
	struct target target = target_open();

	for (int version = 1; version < 16; version++) {
		struct frame frame = frame_of(&target, good_write(&target));

		frame.bytes[BTH_VERSION_BYTE] |= version;
		send_doomed(&target, frame, NO_FAULT, MALFORMED);
	}
	expect_all_dropped(&target);
}

ISOLATED_CASE(bad_padding)
{
	struct target target = target_open();
	struct frame only_padding = frame_of(&target, *PACKET(SEND_ONLY, 0));
	struct frame unpadded = frame_of(&target, *PACKET(SEND_ONLY, 0, .length = 64));

	only_padding.bytes[BTH_VERSION_BYTE] |= 3 << BTH_PAD_SHIFT;
	send_doomed(&target, only_padding, NO_FAULT, MALFORMED);
	unpadded.length--;
	send_doomed(&target, unpadded, NO_FAULT, MALFORMED);
	expect_all_dropped(&target);
}

ISOLATED_CASE(unknown_opcode)
{
	/* Reserved for RC and for UD, then RD, XRC and a manufacturer's own. */
	static const uint8_t opcodes[] = { 0x1f, 0x60, 0x44, 0xa4, 0xff };
	struct target target = target_open();

	FOR_EACH(opcode, opcodes)
		send_doomed(&target, frame_of(&target, *PACKET(*opcode, 0, .length = 64)), NO_FAULT,
			    MALFORMED);
	expect_all_dropped(&target);
}

ISOLATED_CASE(wrong_pkey)
{
	struct target target = target_open();
	struct packet packet = good_write(&target);

	packet.pkey = 0x8001;
	send_doomed(&target, frame_of(&target, packet), NO_FAULT, MISDIRECTED);
	expect_all_dropped(&target);
}

ISOLATED_CASE(unknown_queue_pair)
{
	struct target target = target_open();
	struct ibv_qp *destroyed = endpoint_create(host_a(), OPTIONS())->qp;
	const uint32_t qpns[] = {
		destroyed->qp_num, target.peer->endpoint->qp->qp_num ^ 0x800000, 0xfffffe,
	};
	struct packet packet = good_write(&target);

	CHECK_EQ(ibv_destroy_qp(destroyed), 0);
	FOR_EACH(qpn, qpns) {
		packet.qpn = *qpn;
		send_doomed(&target, frame_of(&target, packet), NO_FAULT, MISDIRECTED);
	}
	expect_all_dropped(&target);
}

ISOLATED_CASE(wrong_source_address)
{
	struct target target = target_open();

	send_doomed(&target, frame_of(&target, good_write(&target)), WRONG_SOURCE, MISDIRECTED);
	expect_all_dropped(&target);
}

ISOLATED_CASE(wrong_transport)
{
	struct target target = target_open();
	struct packet datagram = *PACKET(UD_SEND_ONLY, 0, .qkey = QKEY, .length = 64);
	struct packet write = good_write(&target);

	send_doomed(&target, frame_of(&target, datagram), NO_FAULT, MISDIRECTED);
	write.qpn = pair_open(OPTIONS(.type = IBV_QPT_UD)).requester->qp->qp_num;
	send_doomed(&target, frame_of(&target, write), NO_FAULT, MISDIRECTED);
	expect_all_dropped(&target);
}

ISOLATED_CASE(queue_pair_not_receiving)
{
	static const enum ibv_qp_state states[] = { IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_INIT };
	struct target target = target_open();
	struct endpoint *endpoint = target.peer->endpoint;

	FOR_EACH(state, states) {
		describe("state %d", *state);
		endpoint_move(endpoint, *state);
		if (*state == IBV_QPS_ERR)
			expect_receive_completion(endpoint, 0, IBV_WC_WR_FLUSH_ERR);
		send_doomed(&target, frame_of(&target, good_write(&target)), NO_FAULT, MISDIRECTED);
		expect_counter(host_a(), drop_counters[MISDIRECTED], target.drops[MISDIRECTED]);
	}
	endpoint_move(endpoint, IBV_QPS_RTR);
	expect_all_dropped(&target);
}

/* Packets of every RC opcode with a right ICRC, whose headers and lengths are otherwise noise. */
ISOLATED_CASE(noise_harms_only_its_queue_pair)
{
	struct target target = target_open();
	struct peer *victim = peer_open(OPTIONS());
	struct endpoint *endpoint = victim->endpoint;
	uint64_t received = host_counter(host_a(), "rcvd_pkts");
	struct frame frame;

	for (int round = 0; round < 100; round++) {
		endpoint_move(endpoint, IBV_QPS_RESET);
		endpoint_advance(endpoint, IBV_QPS_RTS);
		POST(endpoint, IBV_WR_RDMA_READ, .local = SPAN(endpoint->buffer, 0, 2 * KIB));
		post_receive(endpoint, 0, SPAN(endpoint->buffer, 0, 2 * KIB));
		for (int i = 0; i < 4; i++) {
			peer_encode(victim, PACKET(random_below(FETCH_ADD + 1), random_below(3)),
				    &frame);
			random_fill(frame.bytes + BTH_SIZE, 2 * KIB);
			frame.length += random_below(2) ? KIB : 4 * random_below(4);
			wire_send(&victim->wire, &frame, NO_FAULT);
		}
		for (struct ibv_wc wc; ibv_poll_cq(endpoint->send_cq, 1, &wc) ||
				       ibv_poll_cq(endpoint->recv_cq, 1, &wc);)
			;
	}
	CHECK_GE(host_counter(host_a(), "rcvd_pkts"), received + 100);

	/* This also discards its unread events. */
	CHECK_EQ(ibv_destroy_qp(endpoint->qp), 0);
	spans_scramble(SPAN(endpoint->buffer, 0, 2 * KIB));
	buffer_verify(endpoint->buffer);
	expect_untouched(&target);
}
