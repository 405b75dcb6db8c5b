/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A scripted peer: the case plays the far end of a real QP on host A, packet by packet.
 *
 * PSNs here count from the connection's first, so scripts start at zero wherever the wrap is.
 */
#ifndef PEER_H
#define PEER_H

#include "wire.h"
#include "work.h"

struct peer {
	/* The QP under test, in RTS. */
	struct endpoint *endpoint;
	uint32_t qpn;
	struct wire wire;
	/* Holds the payload of the packet last received. */
	struct frame received;
};

/* Optional arguments are initializers of struct packet. */
#define PACKET(code, number, ...) \
	(&(const struct packet){ .opcode = code, .psn = number, __VA_ARGS__ })
#define PEER_SEND(peer, ...) peer_send(peer, PACKET(__VA_ARGS__))

/* Initializers for a packet that names that place in a buffer. */
#define TARGETING(buffer, offset) .address = (buffer)->iova + (offset), .rkey = (buffer)->rkey

struct peer *peer_open(const struct endpoint_options *options);

/* Random bytes, the same on each call, enough for any payload or scripted message. */
const uint8_t *peer_data(void);

/* Unless the packet has its own, fills in the P_Key, the QP number and peer_data() as payload. */
void peer_encode(const struct peer *peer, const struct packet *packet, struct frame *frame);
void peer_send(const struct peer *peer, const struct packet *packet);
void peer_acknowledge(const struct peer *peer, uint32_t psn, uint8_t syndrome);

/* Sends the whole response to a READ request, whose address is an offset into peer_data(). */
void peer_answer_read(const struct peer *peer, const struct packet *request);

/* False if nothing comes in time. */
bool peer_poll(struct peer *peer, struct packet *packet, int timeout_ms);
struct packet peer_receive(struct peer *peer);
struct packet peer_expect(struct peer *peer, enum opcode opcode, uint32_t psn);
struct packet peer_expect_ack(struct peer *peer, uint32_t psn);
void peer_expect_nak(struct peer *peer, uint32_t psn, uint8_t syndrome);
void peer_expect_silence(struct peer *peer);

#endif /* PEER_H */
