// SPDX-License-Identifier: GPL-2.0
#include "packet.h"

enum header {
	DETH = 1 << 0,
	RETH = 1 << 1,
	ATOMIC_ETH = 1 << 2,
	AETH = 1 << 3,
	ATOMIC_ACK_ETH = 1 << 4,
	IMMEDIATE = 1 << 5,
};

static const uint8_t headers_of[256] = {
	[SEND_LAST_IMMEDIATE] = IMMEDIATE,
	[SEND_ONLY_IMMEDIATE] = IMMEDIATE,
	[WRITE_FIRST] = RETH,
	[WRITE_LAST_IMMEDIATE] = IMMEDIATE,
	[WRITE_ONLY] = RETH,
	[WRITE_ONLY_IMMEDIATE] = RETH | IMMEDIATE,
	[READ_REQUEST] = RETH,
	[READ_RESPONSE_FIRST] = AETH,
	[READ_RESPONSE_LAST] = AETH,
	[READ_RESPONSE_ONLY] = AETH,
	[ACKNOWLEDGE] = AETH,
	[ATOMIC_ACKNOWLEDGE] = AETH | ATOMIC_ACK_ETH,
	[COMPARE_SWAP] = ATOMIC_ETH,
	[FETCH_ADD] = ATOMIC_ETH,
	[UD_SEND_ONLY] = DETH,
};

/* Moves big-endian fields in one direction, so that the layout is written down once. */
struct cursor {
	const uint8_t *source;
	uint8_t *target;
	size_t bit;
};

static uint64_t move_bits(struct cursor *cursor, uint64_t value, unsigned int width)
{
	uint64_t moved = 0;

	for (; width--; cursor->bit++) {
		unsigned int byte = cursor->bit / 8, shift = 7 - cursor->bit % 8;

		if (cursor->target)
			cursor->target[byte] |= (value >> width & 1) << shift;
		moved = moved << 1 | (cursor->source[byte] >> shift & 1);
	}
	return moved;
}

#define FIELD(field, width) ((field) = move_bits(cursor, field, width))
#define UNUSED(width) (cursor->bit += (width))

/* Returns the size of the headers. */
static size_t move_headers(struct cursor *cursor, struct packet *packet, unsigned int *pad)
{
	unsigned int headers;

	FIELD(packet->opcode, 8);
	UNUSED(2);
	FIELD(*pad, 2);
	UNUSED(4);
	FIELD(packet->pkey, 16);
	UNUSED(8);
	FIELD(packet->qpn, 24);
	FIELD(packet->ack_request, 1);
	UNUSED(7);
	FIELD(packet->psn, 24);

	headers = headers_of[packet->opcode];
	if (headers & DETH) {
		FIELD(packet->qkey, 32);
		UNUSED(8);
		FIELD(packet->source_qpn, 24);
	}
	if (headers & (RETH | ATOMIC_ETH)) {
		FIELD(packet->address, 64);
		FIELD(packet->rkey, 32);
	}
	if (headers & RETH)
		FIELD(packet->dma_length, 32);
	if (headers & ATOMIC_ETH) {
		FIELD(packet->swap_add, 64);
		FIELD(packet->compare, 64);
	}
	if (headers & AETH) {
		FIELD(packet->syndrome, 8);
		FIELD(packet->msn, 24);
	}
	if (headers & ATOMIC_ACK_ETH)
		FIELD(packet->original, 64);
	if (headers & IMMEDIATE)
		FIELD(packet->immediate, 32);
	return cursor->bit / 8;
}

void packet_encode(const struct packet *packet, struct frame *frame)
{
	struct cursor cursor = { .source = frame->bytes, .target = frame->bytes };
	unsigned int pad = -packet->length % 4;
	struct packet fields = *packet;
	size_t header_size;

	memset(frame, 0, sizeof(*frame));
	header_size = move_headers(&cursor, &fields, &pad);
	frame->length = header_size + packet->length + pad;
	CHECK_LE(frame->length, sizeof(frame->bytes));
	if (packet->length)
		memcpy(frame->bytes + header_size, packet->payload, packet->length);
}

struct packet packet_decode(const struct frame *frame)
{
	struct cursor cursor = { .source = frame->bytes };
	struct packet packet = { 0 };
	unsigned int pad = 0;
	size_t header_size = move_headers(&cursor, &packet, &pad);

	CHECK_EQ(frame->length % 4, 0);
	CHECK_GE(frame->length, header_size + pad);
	packet.payload = frame->bytes + header_size;
	packet.length = frame->length - header_size - pad;
	return packet;
}

enum opcode read_response_opcode(uint32_t index, uint32_t count)
{
	if (count == 1)
		return READ_RESPONSE_ONLY;
	if (index == 0)
		return READ_RESPONSE_FIRST;
	return index == count - 1 ? READ_RESPONSE_LAST : READ_RESPONSE_MIDDLE;
}
