/* SPDX-License-Identifier: GPL-2.0 */
/* InfiniBand transport packets, written from the specification and sharing nothing with softib. */
#ifndef PACKET_H
#define PACKET_H

#include "check.h"

#define BTH_SIZE 12
#define MAX_PAYLOAD 4096
#define DEFAULT_PKEY 0xffff

enum opcode {
	SEND_FIRST = 0x00,
	SEND_MIDDLE,
	SEND_LAST,
	SEND_LAST_IMMEDIATE,
	SEND_ONLY,
	SEND_ONLY_IMMEDIATE,
	WRITE_FIRST,
	WRITE_MIDDLE,
	WRITE_LAST,
	WRITE_LAST_IMMEDIATE,
	WRITE_ONLY,
	WRITE_ONLY_IMMEDIATE,
	READ_REQUEST,
	READ_RESPONSE_FIRST,
	READ_RESPONSE_MIDDLE,
	READ_RESPONSE_LAST,
	READ_RESPONSE_ONLY,
	ACKNOWLEDGE,
	ATOMIC_ACKNOWLEDGE,
	COMPARE_SWAP,
	FETCH_ADD,
	UD_SEND_ONLY = 0x64,
	CONGESTION_NOTIFICATION = 0x81,
};

enum syndrome {
	SYNDROME_KIND_MASK = 0xe0,
	/* With the code for "no credit information". */
	ACK = 0x1f,
	/* Plus the timer's code. */
	RNR_NAK = 0x20,
	NAK_SEQUENCE = 0x60,
	NAK_INVALID_REQUEST,
	NAK_REMOTE_ACCESS,
	NAK_REMOTE_OPERATION,
};

/* Fields of headers that the opcode lacks are ignored, and decoded as zero. */
struct packet {
	uint8_t opcode;
	uint16_t pkey;
	uint32_t qpn;
	bool ack_request;
	uint32_t psn;
	/* DETH */
	uint32_t qkey;
	uint32_t source_qpn;
	/* RETH and AtomicETH */
	uint64_t address;
	uint32_t rkey;
	uint32_t dma_length;
	uint64_t swap_add;
	uint64_t compare;
	/* AETH and AtomicAckETH */
	uint8_t syndrome;
	uint32_t msn;
	uint64_t original;

	uint32_t immediate;
	const uint8_t *payload;
	size_t length;
};

/* A packet's bytes, from the BTH up to the ICRC. */
struct frame {
	uint8_t bytes[2 * MAX_PAYLOAD];
	size_t length;
	/* From the IP header, if the frame was received. */
	uint8_t traffic_class;
};

void packet_encode(const struct packet *packet, struct frame *frame);

/* The payload points into the frame. */
struct packet packet_decode(const struct frame *frame);

/* The opcode of packet "index" in a READ response of "count" packets. */
enum opcode read_response_opcode(uint32_t index, uint32_t count);

#endif /* PACKET_H */
