// SPDX-License-Identifier: GPL-2.0
#include "transfer.h"

#include "random.h"

static bool consumes_receive(enum ibv_wr_opcode opcode)
{
	return is_send(opcode) || has_immediate(opcode);
}

static enum ibv_wc_opcode completion_opcode(enum ibv_wr_opcode opcode)
{
	switch (opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return IBV_WC_RDMA_WRITE;
	case IBV_WR_RDMA_READ:
		return IBV_WC_RDMA_READ;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return IBV_WC_COMP_SWAP;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return IBV_WC_FETCH_ADD;
	default:
		return IBV_WC_SEND;
	}
}

static void check_send_completion(const struct endpoint *requester, const struct request *request)
{
	struct ibv_wc wc = expect_send_completion(requester, request->id, IBV_WC_SUCCESS);

	CHECK_EQ(wc.opcode, completion_opcode(request->opcode));
	if (request->opcode == IBV_WR_RDMA_READ || is_atomic(request->opcode))
		CHECK_EQ(wc.byte_len, spans_length(request->local));
}

static void check_receive_completion(const struct endpoint *responder,
				     const struct request *request)
{
	struct ibv_wc wc = expect_receive_completion(responder, request->id, IBV_WC_SUCCESS);
	bool immediate = has_immediate(request->opcode);

	CHECK_EQ(wc.opcode, is_send(request->opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	CHECK_EQ(wc.byte_len, spans_length(request->local));
	/* The GRH flag means nothing on a connected QP. */
	CHECK_EQ(wc.wc_flags & ~IBV_WC_GRH, immediate ? IBV_WC_WITH_IMM : 0);
	if (immediate)
		CHECK_EQ(wc.imm_data, request->immediate);
}

static void apply_to_models(const struct request *request)
{
	uint64_t original;

	switch (request->opcode) {
	case IBV_WR_RDMA_READ:
		model_copy(request->local, request->remote);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		original = model_fetch_add(request->remote, request->compare_add);
		model_store(request->local, &original, sizeof(original));
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		model_copy(request->local, request->remote);
		if (model_word(request->remote) == request->compare_add)
			model_store(request->remote, &request->swap, sizeof(request->swap));
		break;
	default:
		model_copy(request->remote, request->local);
	}
}

void request_prepare(struct pair pair, const struct request *request)
{
	if (consumes_receive(request->opcode))
		post_receive(pair.responder, request->id,
			     is_send(request->opcode) ? request->remote : NULL);
}

void request_finish(struct pair pair, const struct request *request)
{
	check_send_completion(pair.requester, request);
	if (consumes_receive(request->opcode))
		check_receive_completion(pair.responder, request);

	apply_to_models(request);
	spans_verify(request->local);
	/* Later atomics may have changed the word already. Its caller knows when none is left. */
	if (!is_atomic(request->opcode))
		spans_verify(request->remote);
}

void transfer(struct pair pair, const struct request *request)
{
	request_prepare(pair, request);
	post_request(pair.requester, request);
	request_finish(pair, request);
	if (is_atomic(request->opcode))
		spans_verify(request->remote);
}

void transfer_fresh(struct pair pair, enum ibv_wr_opcode opcode, unsigned int flags,
		    const struct span *local, const struct span *remote)
{
	spans_scramble(opcode == IBV_WR_RDMA_READ ? remote : local);
	transfer(pair, REQUEST(opcode, .id = random_u64(), .flags = flags, .local = local,
			       .remote = remote, .immediate = random_u64()));
}

void expect_working(struct pair pair)
{
	transfer_fresh(pair, IBV_WR_SEND, 0, SPAN(pair.requester->buffer, 0, 3000),
		       SPAN(pair.responder->buffer, 0, 3000));
}

void run_beside_bystander(void (*run)(void))
{
	struct pair bystander = pair_open(OPTIONS());

	expect_working(bystander);
	run();

	describe("checking the bystander");
	expect_no_completion(bystander.requester);
	expect_no_completion(bystander.responder);
	expect_working(bystander);
	expect_working((struct pair){ bystander.responder, bystander.requester });
	pair_verify(bystander);
}
