// SPDX-License-Identifier: GPL-2.0
/*
 * Verified traffic while its queue pairs, regions and windows come and go. Takes the options "seed"
 * and "rounds", and prints "flowing" after the first.
 */
#include <stdio.h>
#include <stdlib.h>

#include "lib/random.h"
#include "lib/transfer.h"

#define DEPTH 6
#define SLOT_SIZE (80 * KIB)
#define SIZE (DEPTH * SLOT_SIZE)
#define BATCHES 3
/* About a second, to outlast a sweep or a CPU's going offline. */
#define ACK_TIMEOUT 18
/* It shares the guest with much else. */
#define PATIENCE_MS 200000

static struct buffer *new_region(const struct host *host)
{
	unsigned int paging = random_below(3) ? 0 : IBV_ACCESS_ON_DEMAND;

	return BUFFER(host, SIZE, .access = FULL_ACCESS | IBV_ACCESS_MW_BIND | paging,
		      .page_offset = 8 * random_below(PAGE / 8));
}

/* From then on the region is reached through the window. */
static struct ibv_mw *bind_window(struct endpoint *owner, struct buffer *region)
{
	enum ibv_mw_type type = random_below(2) ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2;
	struct ibv_mw *mw = CHECK_PTR(ibv_alloc_mw(owner->host->pd, type));

	post_window_bind(owner, mw, (struct ibv_mw_bind_info){ region->mr, region->iova, SIZE,
							       REMOTE_ACCESS });
	expect_send_completion(owner, 0, IBV_WC_SUCCESS);
	region->rkey = mw->rkey;
	return mw;
}

struct batch {
	struct request requests[DEPTH];
	struct span local[DEPTH][2];
	struct span remote[DEPTH][2];
};

static void post_batch(struct batch *batch, struct pair pair, struct buffer *local,
		       struct buffer *remote)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	for (int id = 0; id < DEPTH; id++) {
		enum ibv_wr_opcode opcode = opcodes[random_below(ARRAY_SIZE(opcodes))];
		uint32_t size = is_atomic(opcode) ? 8 : random_below((SLOT_SIZE - KIB) >> 4 * random_below(3));

		batch->local[id][0] = (struct span){ local, id * SLOT_SIZE, size };
		batch->remote[id][0] = (struct span){ remote, id * SLOT_SIZE, size };
		batch->requests[id] = *REQUEST(opcode, .id = id, .local = batch->local[id],
					       .remote = batch->remote[id], .compare_add = random_u64());
		spans_scramble(opcode == IBV_WR_RDMA_READ ? batch->remote[id] : batch->local[id]);
		request_prepare(pair, &batch->requests[id]);
		post_request(pair.requester, &batch->requests[id]);
	}
}

static void run_round(void)
{
	struct pair pair = pair_open(OPTIONS(.timeout = ACK_TIMEOUT, .psn = random_below(PSN_MASK),
					     .buffer_size = 8));
	struct buffer *local, *remote;
	struct batch batch = { 0 };
	struct ibv_mw *mw;

	if (random_below(2))
		pair = (struct pair){ pair.responder, pair.requester };
	local = new_region(pair.requester->host);
	remote = new_region(pair.responder->host);
	mw = random_below(2) ? bind_window(pair.responder, remote) : NULL;

	for (int i = 0; i < BATCHES; i++) {
		post_batch(&batch, pair, local, remote);
		FOR_EACH(request, batch.requests)
			request_finish(pair, request);
	}
	buffer_verify(local);
	buffer_verify(remote);

	/* The rest goes with requests in flight, in either order. */
	post_batch(&batch, pair, local, remote);
	if (mw)
		CHECK_EQ(ibv_dealloc_mw(mw), 0);
	for (int step = 0, first = random_below(2); step < 2; step++) {
		if (step == first) {
			endpoint_destroy_queues(pair.responder);
			endpoint_destroy_queues(pair.requester);
		} else {
			buffer_deregister(remote);
			buffer_deregister(local);
		}
	}
}

TEST_CASE(rounds)
{
	unsigned long rounds = strtoul(case_option("rounds"), NULL, 0);

	set_patience(PATIENCE_MS);
	random_seed(strtoull(case_option("seed"), NULL, 0));
	for (unsigned long round = 0; round < rounds; round++) {
		describe("round %lu", round);
		run_round();
		if (!round) {
			puts("flowing");
			fflush(stdout);
		}
	}
}
