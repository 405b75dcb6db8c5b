/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A case that runs in two guests at once, each of which is its own host A. The options are "role"
 * (requester or responder), "peer" (the other's address) and "driver" (this guest's).
 *
 * Both draw the same random numbers, so long as both take the same steps. Each then has a copy of
 * the other's buffers, and knows what must arrive.
 */
#ifndef REMOTE_H
#define REMOTE_H

#include "work.h"

bool is_requester(void);
bool runs_on_rxe(void);

/* Returns once the other guest has called it too. */
void meet(void);

/* These give both guests the value that one of them passes. */
uint64_t requesters_value(uint64_t value);
uint64_t responders_value(uint64_t value);

/* In RTS, and aimed at the other guest's. */
struct endpoint *connect_to_remote(const struct endpoint_options *options);

/* For the responder, a buffer. For the requester, its copy, with the real one's address and key. */
struct buffer *responders_buffer(size_t size, unsigned int access);

#endif /* REMOTE_H */
