// SPDX-License-Identifier: GPL-2.0
#include "peer.h"

#include <stdlib.h>
#include <sys/param.h>

#include "random.h"

/* Host B's device has no such QPs, so it drops what is meant for a script. */
#define FIRST_PEER_QPN 0xfe0000
#define PEER_DATA_SIZE (256 * KIB)

struct peer *peer_open(const struct endpoint_options *options)
{
	static uint32_t next_qpn = FIRST_PEER_QPN;
	struct peer *peer = CHECK_PTR(malloc(sizeof(*peer)));

	stay_on_this_cpu();
	peer->qpn = next_qpn++;
	peer->endpoint = endpoint_create(host_a(), options);
	endpoint_aim(peer->endpoint, host_b(), peer->qpn);
	endpoint_advance(peer->endpoint, IBV_QPS_RTS);
	peer->wire = wire_open();
	return peer;
}

const uint8_t *peer_data(void)
{
	static uint8_t *data;

	if (!data) {
		data = CHECK_PTR(malloc(PEER_DATA_SIZE));
		random_fill(data, PEER_DATA_SIZE);
	}
	return data;
}

void peer_encode(const struct peer *peer, const struct packet *packet, struct frame *frame)
{
	struct packet complete = *packet;

	complete.pkey = packet->pkey ?: DEFAULT_PKEY;
	complete.qpn = packet->qpn ?: peer->endpoint->qp->qp_num;
	complete.payload = packet->payload ?: peer_data();
	complete.psn = (peer->endpoint->options.psn + packet->psn) & PSN_MASK;
	packet_encode(&complete, frame);
}

void peer_send(const struct peer *peer, const struct packet *packet)
{
	struct frame frame;

	peer_encode(peer, packet, &frame);
	wire_send(&peer->wire, &frame, NO_FAULT);
}

void peer_acknowledge(const struct peer *peer, uint32_t psn, uint8_t syndrome)
{
	PEER_SEND(peer, ACKNOWLEDGE, psn, .syndrome = syndrome);
}

void peer_answer_read(const struct peer *peer, const struct packet *request)
{
	uint32_t mtu = mtu_bytes(peer->endpoint->options.mtu);
	uint32_t count = howmany(request->dma_length, mtu) ?: 1;

	CHECK_EQ(request->opcode, READ_REQUEST);
	CHECK(request->address + request->dma_length <= PEER_DATA_SIZE);
	for (uint32_t i = 0; i < count; i++)
		PEER_SEND(peer, read_response_opcode(i, count), request->psn + i, .syndrome = ACK,
			  .payload = peer_data() + request->address + i * mtu,
			  .length = MIN(mtu, request->dma_length - i * mtu));
}

bool peer_poll(struct peer *peer, struct packet *packet, int timeout_ms)
{
	do {
		if (!wire_receive(&peer->wire, &peer->received, timeout_ms))
			return false;
		*packet = packet_decode(&peer->received);
	} while (packet->qpn != peer->qpn);

	CHECK_EQ(packet->pkey, DEFAULT_PKEY);
	packet->psn = (packet->psn - peer->endpoint->options.psn) & PSN_MASK;
	return true;
}

struct packet peer_receive(struct peer *peer)
{
	struct packet packet;

	if (!peer_poll(peer, &packet, HANG_TIMEOUT_MS))
		fail("no packet came");
	return packet;
}

struct packet peer_expect(struct peer *peer, enum opcode opcode, uint32_t psn)
{
	struct packet packet = peer_receive(peer);

	if (packet.opcode != opcode || packet.psn != psn)
		fail("got opcode %#x at PSN %u (syndrome %#x), expected opcode %#x at PSN %u",
		     packet.opcode, packet.psn, packet.syndrome, opcode, psn);
	return packet;
}

struct packet peer_expect_ack(struct peer *peer, uint32_t psn)
{
	struct packet packet = peer_expect(peer, ACKNOWLEDGE, psn);

	CHECK_EQ(packet.syndrome & SYNDROME_KIND_MASK, 0);
	return packet;
}

void peer_expect_nak(struct peer *peer, uint32_t psn, uint8_t syndrome)
{
	struct packet packet = peer_receive(peer);

	/* A responder may acknowledge earlier packets without being asked. */
	while (packet.opcode == ACKNOWLEDGE && !(packet.syndrome & SYNDROME_KIND_MASK) &&
	       packet.psn < psn)
		packet = peer_receive(peer);
	CHECK_EQ(packet.opcode, ACKNOWLEDGE);
	CHECK_EQ(packet.syndrome, syndrome);
	CHECK_EQ(packet.psn, psn);
}

void peer_expect_silence(struct peer *peer)
{
	struct packet packet;

	if (peer_poll(peer, &packet, QUIET_MS))
		fail("unexpected opcode %#x at PSN %u (syndrome %#x)", packet.opcode, packet.psn,
		     packet.syndrome);
}
