// SPDX-License-Identifier: GPL-2.0
/*
 * A pipelined random mix of operations stays exact, in both directions of one connection at once.
 * Takes the options "seed" and "requests". Whoever runs it impairs the network.
 */
#include <stdlib.h>

#include "lib/random.h"
#include "lib/transfer.h"

#define DEPTH 24
#define MAX_SIZE_BITS 15
/* With room for a random offset, and for the bytes around a span that are compared with it. */
#define SLOT_SIZE ((1 << MAX_SIZE_BITS) + KIB)

/* A request in flight, which has its own part of each buffer. */
struct slot {
	struct request request;
	struct span local[2];
	struct span remote[2];
};

struct stream {
	struct pair pair;
	struct buffer *local;
	struct buffer *remote;
	/* All fetch-adds share it, so each result proves that the earlier ones ran exactly once. */
	struct buffer *counter;
	struct slot slots[DEPTH];
};

static struct stream *stream_create(struct endpoint *requester, struct endpoint *responder)
{
	struct stream *stream = CHECK_PTR(calloc(1, sizeof(*stream)));

	stream->pair = (struct pair){ requester, responder };
	stream->local = BUFFER(requester->host, DEPTH * SLOT_SIZE);
	stream->remote = BUFFER(responder->host, DEPTH * SLOT_SIZE);
	stream->counter = BUFFER(responder->host, sizeof(uint64_t));
	return stream;
}

static struct span place_in_slot(struct buffer *buffer, uint64_t id, uint32_t size)
{
	return (struct span){ buffer, id % DEPTH * SLOT_SIZE + random_below(64), size };
}

static void stream_post(struct stream *stream, uint64_t id)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	enum ibv_wr_opcode opcode = opcodes[random_below(ARRAY_SIZE(opcodes))];
	uint32_t size_bits = MAX_SIZE_BITS - random_below(10);
	uint32_t size = is_atomic(opcode) ? 8 : random_below(1 << size_bits);
	struct slot *slot = &stream->slots[id % DEPTH];

	slot->local[0] = place_in_slot(stream->local, id, size);
	slot->remote[0] = is_atomic(opcode) ? (struct span){ stream->counter, 0, size } :
					      place_in_slot(stream->remote, id, size);
	slot->request = *REQUEST(opcode, .id = id, .local = slot->local, .remote = slot->remote,
				 .flags = random_below(16) ? 0 : IBV_SEND_FENCE,
				 .immediate = random_u64(), .compare_add = random_u64());

	spans_scramble(opcode == IBV_WR_RDMA_READ ? slot->remote : slot->local);
	request_prepare(stream->pair, &slot->request);
	post_request(stream->pair.requester, &slot->request);
}

static void stream_finish(struct stream *stream, uint64_t id)
{
	const struct request *request = &stream->slots[id % DEPTH].request;

	describe("seed %s, request %lu from host %s: opcode %d, %zu bytes", case_option("seed"), id,
		 stream->pair.requester->host == host_a() ? "A" : "B", request->opcode,
		 spans_length(request->local));
	request_finish(stream->pair, request);
}

static void mix(uint8_t timeout)
{
	uint64_t requests = strtoull(case_option("requests"), NULL, 0);
	/* Fewer READs and atomics than requests, so that this limit is met too. */
	struct pair pair =
		pair_open(OPTIONS(.timeout = timeout, .rd_atomic = 8, .psn = PSN_MASK - 300));
	struct stream *streams[] = {
		stream_create(pair.requester, pair.responder),
		stream_create(pair.responder, pair.requester),
	};

	random_seed(strtoull(case_option("seed"), NULL, 0));
	for (uint64_t id = 0; id < requests + DEPTH; id++) {
		FOR_EACH(stream, streams) {
			if (id >= DEPTH)
				stream_finish(*stream, id - DEPTH);
			if (id < requests)
				stream_post(*stream, id);
		}
	}

	/* Late duplicates must change nothing. */
	sleep_ms(QUIET_MS);
	FOR_EACH(stream, streams) {
		expect_no_completion((*stream)->pair.requester);
		CHECK_EQ(endpoint_state((*stream)->pair.requester), IBV_QPS_RTS);
		buffer_verify((*stream)->local);
		buffer_verify((*stream)->remote);
		buffer_verify((*stream)->counter);
	}
}

/* The short timeout keeps the tests with loss quick. */
TEST_CASE(pipelined_mix)
{
	mix(13);
}

/* An ACK may wait behind a tunnel's whole window, which takes a debug kernel half a second. */
TEST_CASE(mix_behind_queues)
{
	mix(16);
}
