// SPDX-License-Identifier: GPL-2.0
/* Resizing a completion queue loses, repeats and reorders nothing. */
#include "lib/transfer.h"

/* The responder's receive CQ is the one resized. Its completions have consecutive IDs. */
struct stream {
	struct pair pair;
	struct ibv_cq *cq;
	uint64_t sent;
	uint64_t polled;
};

static struct stream stream_open(int cq_size)
{
	struct pair pair = pair_connect(endpoint_create(host_a(), OPTIONS()),
					endpoint_create(host_b(), OPTIONS(.cq_size = cq_size)));

	return (struct stream){ .pair = pair, .cq = pair.responder->recv_cq };
}

/* A SEND is acknowledged only once its receive has completed. */
static void fill(struct stream *stream, int count)
{
	while (count--) {
		post_receive(stream->pair.responder, stream->sent++, NULL);
		POST(stream->pair.requester, IBV_WR_SEND);
		expect_send_completion(stream->pair.requester, 0, IBV_WC_SUCCESS);
	}
}

static void drain(struct stream *stream, int count)
{
	while (count--)
		expect_receive_completion(stream->pair.responder, stream->polled++, IBV_WC_SUCCESS);
}

static void expect_the_rest(struct stream *stream)
{
	drain(stream, stream->sent - stream->polled);
	expect_no_completion(stream->pair.responder);
	expect_no_async_event(host_b());
}

TEST_CASE(growing_keeps_the_order)
{
	struct stream stream = stream_open(6);
	int capacity = stream.cq->cqe;

	/* Leaves the ring full, and wrapped. */
	fill(&stream, capacity);
	drain(&stream, 4);
	fill(&stream, 4);

	CHECK_EQ(ibv_resize_cq(stream.cq, capacity + 30), 0);
	CHECK_GE(stream.cq->cqe, capacity + 30);
	fill(&stream, stream.cq->cqe - capacity);
	expect_the_rest(&stream);
}

TEST_CASE(shrinks_only_to_its_contents)
{
	struct stream stream = stream_open(100);
	int capacity = stream.cq->cqe;

	fill(&stream, 16);
	CHECK_EQ(ibv_resize_cq(stream.cq, 15), EINVAL);
	CHECK_EQ(stream.cq->cqe, capacity);
	CHECK_EQ(ibv_resize_cq(stream.cq, 16), 0);
	CHECK_GE(stream.cq->cqe, 16);
	CHECK(stream.cq->cqe < capacity);
	expect_the_rest(&stream);
}

TEST_CASE(stays_armed)
{
	struct stream stream = stream_open(6);

	CHECK_EQ(ibv_req_notify_cq(stream.cq, false), 0);
	CHECK_EQ(ibv_resize_cq(stream.cq, 100), 0);
	fill(&stream, 1);
	CHECK(readable_within(stream.pair.responder->channel->fd, HANG_TIMEOUT_MS));
}

TEST_CASE(limits)
{
	struct stream stream = stream_open(6);
	int limit = host_device_attr(host_b()).max_cqe;

	CHECK_EQ(ibv_resize_cq(stream.cq, 0), EINVAL);
	CHECK_EQ(ibv_resize_cq(stream.cq, -1), EINVAL);
	CHECK_EQ(ibv_resize_cq(stream.cq, limit + 1), EINVAL);
	fill(&stream, 3);
	CHECK_EQ(ibv_resize_cq(stream.cq, limit), 0);
	CHECK_GE(stream.cq->cqe, limit);
	expect_the_rest(&stream);
}
