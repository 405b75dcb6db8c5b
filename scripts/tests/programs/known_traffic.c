// SPDX-License-Identifier: GPL-2.0
/*
 * Traffic whose every packet test_capture.py knows: a SEND, a WRITE, a READ and a fetch-add, from PSN
 * 100 on, at an MTU of 1024. Byte N of each message is the letter N % 23.
 */
#include "lib/transfer.h"

#define SIZE 2501

static const struct span *letters(const struct span *span)
{
	for (uint32_t i = 0; i < span->length; i++)
		span->buffer->data[i] = span->buffer->model[i] = 'a' + i % 23;
	return span;
}

TEST_CASE(four_requests)
{
	struct pair pair = pair_open(OPTIONS(.psn = 100, .timeout = NEVER_TIME_OUT));
	struct buffer *local = pair.requester->buffer, *remote = pair.responder->buffer;

	transfer(pair, REQUEST(IBV_WR_SEND, .local = letters(SPAN(local, 0, SIZE)),
			       .remote = SPAN(remote, 0, SIZE)));
	transfer(pair, REQUEST(IBV_WR_RDMA_WRITE, .local = SPAN(local, 0, SIZE),
			       .remote = SPAN(remote, 0, SIZE)));
	transfer(pair, REQUEST(IBV_WR_RDMA_READ, .local = SPAN(local, 0, SIZE),
			       .remote = SPAN(remote, 0, SIZE)));
	transfer(pair, REQUEST(IBV_WR_ATOMIC_FETCH_AND_ADD, .local = SPAN(local, 0, 8),
			       .remote = SPAN(remote, 0, 8), .compare_add = 5));
}
