// SPDX-License-Identifier: GPL-2.0
/* A sender changes CPU while a veth's queue on the old one still holds its single packets. */
#include "lib/transfer.h"

TEST_CASE(an_unreliable_sender_that_moves_loses_nothing)
{
	const uint32_t messages = 8, length = 200 * KIB;
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UC, .buffer_size = length));

	for (int round = 0; round < 10; round++) {
		for (uint32_t i = 0; i < messages; i++)
			post_receive(pair.responder, i, SPAN(pair.responder->buffer, 0, length));
		for (uint32_t i = 0; i < messages; i++) {
			move_to_cpu(i % 2);
			POST(pair.requester, IBV_WR_SEND, i,
			     .local = SPAN(pair.requester->buffer, 0, length));
		}
		for (uint32_t i = 0; i < messages; i++) {
			expect_send_completion(pair.requester, i, IBV_WC_SUCCESS);
			expect_receive_completion(pair.responder, i, IBV_WC_SUCCESS);
		}
	}
}
