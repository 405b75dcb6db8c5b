/* SPDX-License-Identifier: GPL-2.0 */
/*
 * RoCEv2 datagrams on raw sockets in host B's namespace, to and from host A.
 *
 * Host A must have tx-udp-segmentation off, or its bursts are seen here as single packets.
 */
#ifndef WIRE_H
#define WIRE_H

#include "packet.h"

#define ROCE_UDP_PORT 4791
#define ICRC_SIZE 4

struct wire {
	int send_fd;
	int capture_fd;
	/* Of the packets that are sent. */
	uint8_t traffic_class;
};

enum wire_fault {
	NO_FAULT,
	WRONG_ICRC,
	MISSING_ICRC,
	/* From an unused address of host B's subnet. */
	WRONG_SOURCE,
};

struct wire wire_open(void);
void wire_send(const struct wire *wire, const struct frame *frame, enum wire_fault fault);

/* The next RoCEv2 packet to reach host B, whose ICRC must be right. False if none comes in time. */
bool wire_receive(const struct wire *wire, struct frame *frame, int timeout_ms);

#endif /* WIRE_H */
