/* SPDX-License-Identifier: GPL-2.0 */
/* Requests that must succeed, checked at both ends: every completion field and every byte. */
#ifndef TRANSFER_H
#define TRANSFER_H

#include "work.h"

/* Posts the responder's receive, if the request consumes one. */
void request_prepare(struct pair pair, const struct request *request);

/* Waits for a posted RC request, applies it to the models and compares. */
void request_finish(struct pair pair, const struct request *request);

/* Both of those, with the posting between them. */
void transfer(struct pair pair, const struct request *request);

/* Transfers fresh random bytes, in the direction that the opcode implies. */
void transfer_fresh(struct pair pair, enum ibv_wr_opcode opcode, unsigned int flags,
		    const struct span *local, const struct span *remote);

/* Shows that an RC pair works, with one SEND between the ends' own buffers. */
void expect_working(struct pair pair);

/* Opens an RC pair, runs the function, and shows that the pair was not disturbed. */
void run_beside_bystander(void (*run)(void));

/* A case that harms queue pairs of its own, and must harm no other. */
#define ISOLATED_CASE(name)							\
	static void isolated_##name(void);					\
	TEST_CASE(name)								\
	{									\
		run_beside_bystander(isolated_##name);				\
	}									\
	static void isolated_##name(void)

#endif /* TRANSFER_H */
