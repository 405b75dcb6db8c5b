// SPDX-License-Identifier: GPL-2.0
/* Memory that a request may not touch stays untouched, and both ends learn the right reason. */
#include "lib/transfer.h"

#define REGION_SIZE (2 * PAGE)

enum defect {
	WRONG_KEY,
	ZERO_KEY,
	DEREGISTERED,
	/* Deregistered, and then the same memory was registered again. */
	STALE_KEY,
	OTHER_PD,
	BEFORE_START,
	PAST_END,
	ADDRESS_WRAPS,
	ACCESS_MISSING,
	DEFECTS
};

/* A span that is unfit, for that one reason, for an operation that needs that access. */
static struct span defective_span(struct host *host, enum defect defect, uint32_t length,
				  unsigned int needed)
{
	unsigned int access = FULL_ACCESS;
	struct span span = { .length = length };

	if (defect == ACCESS_MISSING)
		access &= ~needed;
	/* Remote changes cannot be allowed where local ones are not. */
	if (!(access & IBV_ACCESS_LOCAL_WRITE))
		access = IBV_ACCESS_REMOTE_READ;
	span.buffer = BUFFER(defect == OTHER_PD ? host_with_new_pd(host) : host, REGION_SIZE,
			     .access = access);

	switch (defect) {
	case WRONG_KEY:
		span.buffer->lkey ^= 1;
		span.buffer->rkey ^= 1;
		break;
	case ZERO_KEY:
		span.buffer->lkey = 0;
		span.buffer->rkey = 0;
		break;
	case DEREGISTERED:
		buffer_deregister(span.buffer);
		break;
	case STALE_KEY:
		buffer_deregister(span.buffer);
		CHECK_PTR(ibv_reg_mr(host->pd, span.buffer->data, REGION_SIZE, FULL_ACCESS));
		break;
	case BEFORE_START:
		span.offset = needed == IBV_ACCESS_REMOTE_ATOMIC ? -8 : -1;
		break;
	case PAST_END:
		span.offset = REGION_SIZE - length + (needed == IBV_ACCESS_REMOTE_ATOMIC ? 8 : 1);
		break;
	case ADDRESS_WRAPS:
		span.buffer->iova = -8;
		break;
	default:
		break;
	}
	return span;
}

/* The failing request is unsignaled, since errors complete regardless. The next one is flushed. */
static void expect_failure(struct pair pair, struct request request, enum ibv_wc_status status)
{
	request.unsignaled = true;
	post_request(pair.requester, &request);
	POST(pair.requester, IBV_WR_RDMA_WRITE, .id = request.id + 1,
	     .local = SPAN(pair.requester->buffer, 0, 8),
	     .remote = SPAN(pair.responder->buffer, 0, 8));
	expect_send_completion(pair.requester, request.id, status);
	expect_send_completion(pair.requester, request.id + 1, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(endpoint_state(pair.requester), IBV_QPS_ERR);
	expect_no_async_event(host_a());
}

static void expect_responder_event(struct pair pair, enum ibv_event_type event)
{
	expect_async_event(host_b(), event, pair.responder->qp);
	CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_ERR);
}

static void expect_failed_receive(struct pair pair, enum ibv_wc_status status)
{
	expect_receive_completion(pair.responder, 0, status);
	CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_ERR);
	expect_no_async_event(host_b());
}

static uint32_t length_for(enum ibv_wr_opcode opcode)
{
	/* Within one packet, so that nothing can be placed before the defect shows. */
	return is_atomic(opcode) ? 8 : 600;
}

static void try_each_defect(enum ibv_wr_opcode opcode,
			    void (*attempt)(struct pair, enum ibv_wr_opcode, enum defect))
{
	struct pair pair = pair_create(OPTIONS());

	for (enum defect defect = 0; defect < DEFECTS; defect++) {
		describe("opcode %d, defect %d", opcode, defect);
		pair_reconnect(pair);
		attempt(pair, opcode, defect);
	}
}

static unsigned int remote_access_for(enum ibv_wr_opcode opcode)
{
	if (is_atomic(opcode))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

static void expect_refused(struct pair pair, enum ibv_wr_opcode opcode, struct span remote,
			   enum ibv_wc_status status, enum ibv_event_type event)
{
	const struct span *local = SPAN(pair.requester->buffer, 0, remote.length);

	post_receive(pair.responder, 0, NULL);
	expect_failure(pair,
		       *REQUEST(opcode, .local = local, .remote = SPANS(remote), .compare_add = 1),
		       status);
	expect_responder_event(pair, event);
	expect_receive_completion(pair.responder, 0, IBV_WC_WR_FLUSH_ERR);
	buffer_verify(remote.buffer);
	pair_verify(pair);
}

static void expect_access_error(struct pair pair, enum ibv_wr_opcode opcode, struct span remote)
{
	expect_refused(pair, opcode, remote, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
}

static void expect_invalid_request(struct pair pair, enum ibv_wr_opcode opcode, struct span remote)
{
	expect_refused(pair, opcode, remote, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
}

static void attempt_remote(struct pair pair, enum ibv_wr_opcode opcode, enum defect defect)
{
	expect_access_error(pair, opcode, defective_span(host_b(), defect, length_for(opcode),
							 remote_access_for(opcode)));
}

static const enum ibv_wr_opcode remote_opcodes[] = {
	IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
};

ISOLATED_CASE(bad_remote_memory)
{
	FOR_EACH(opcode, remote_opcodes)
		try_each_defect(*opcode, attempt_remote);
}

ISOLATED_CASE(long_write_past_the_end_places_nothing)
{
	expect_access_error(pair_open(OPTIONS()), IBV_WR_RDMA_WRITE,
			    defective_span(host_b(), PAST_END, 5000, IBV_ACCESS_REMOTE_WRITE));
}

ISOLATED_CASE(operation_forbidden_by_the_queue_pair)
{
	FOR_EACH(opcode, remote_opcodes) {
		struct pair pair = pair_open(OPTIONS(.access = REMOTE_ACCESS &
							       ~remote_access_for(*opcode)));

		describe("opcode %d", *opcode);
		expect_working(pair);
		expect_invalid_request(pair, *opcode,
				       *SPAN(pair.responder->buffer, 0, length_for(*opcode)));
	}
}

static void attempt_local(struct pair pair, enum ibv_wr_opcode opcode, enum defect defect)
{
	bool writes_locally = opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
	uint32_t length = length_for(opcode);
	struct span local = defective_span(host_a(), defect, length, IBV_ACCESS_LOCAL_WRITE);
	const struct span *remote = SPAN(pair.responder->buffer, KIB, length);
	const struct request *request = REQUEST(opcode, .local = SPANS(local), .remote = remote);

	/* Reading local memory takes no permission. */
	if (defect == ACCESS_MISSING && !writes_locally) {
		transfer(pair, request);
		return;
	}

	request_prepare(pair, request);
	expect_failure(pair, *request, IBV_WC_LOC_PROT_ERR);
	buffer_verify(local.buffer);
	CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_RTS);
	expect_no_completion(pair.responder);
	/* Otherwise the defect may show only with the response, when the next request has left. */
	if (!writes_locally)
		pair_verify(pair);
}

ISOLATED_CASE(bad_local_memory)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	FOR_EACH(opcode, opcodes)
		try_each_defect(*opcode, attempt_local);
}

ISOLATED_CASE(earlier_requests_finish_before_a_bad_one)
{
	struct pair pair = pair_open(OPTIONS());
	struct buffer *source = pair.requester->buffer;
	const struct request *good = REQUEST(IBV_WR_SEND, .local = SPAN(source, 0, 5000),
					     .remote = SPAN(pair.responder->buffer, 0, 5000));

	/* The first must wait for its receive. The second is bad in its last SGE. */
	post_request(pair.requester, good);
	POST(pair.requester, IBV_WR_SEND, .id = 1,
	     .local = SPANS({ source, 0, 3000 }, defective_span(host_a(), WRONG_KEY, 8, 0)));
	sleep_ms(QUIET_MS);
	expect_no_completion(pair.requester);

	request_prepare(pair, good);
	request_finish(pair, good);
	expect_send_completion(pair.requester, 1, IBV_WC_LOC_PROT_ERR);
}

static void attempt_receive(struct pair pair, enum ibv_wr_opcode opcode, enum defect defect)
{
	struct span receive = defective_span(host_b(), defect, length_for(opcode),
					     IBV_ACCESS_LOCAL_WRITE);
	const struct span *source = SPAN(pair.requester->buffer, 0, receive.length);

	post_receive(pair.responder, 0, SPANS(receive));
	expect_failure(pair, *REQUEST(opcode, .local = source), IBV_WC_REM_OP_ERR);
	expect_failed_receive(pair, IBV_WC_LOC_PROT_ERR);
	buffer_verify(receive.buffer);
	pair_verify(pair);
}

ISOLATED_CASE(bad_receive_memory)
{
	try_each_defect(IBV_WR_SEND, attempt_receive);
}

ISOLATED_CASE(receive_too_small)
{
	static const uint32_t sizes[] = { 1, 64, KIB + 1, 5000 };

	FOR_EACH(size, sizes) {
		struct pair pair = pair_open(OPTIONS());
		const struct span *receive = SPAN(pair.responder->buffer, KIB, *size - 1);

		describe("%u bytes", *size);
		post_receive(pair.responder, 0, receive);
		expect_failure(pair, *REQUEST(IBV_WR_SEND,
					      .local = SPAN(pair.requester->buffer, 0, *size)),
			       IBV_WC_REM_INV_REQ_ERR);
		expect_failed_receive(pair, IBV_WC_LOC_LEN_ERR);
		/* A failed receive may hold anything. */
		spans_scramble(receive);
		pair_verify(pair);
	}
}

ISOLATED_CASE(misaligned_atomic)
{
	/* ibv_post_send() refuses this before the kernel sees it, and ibv_wr_*() does not. */
	struct pair pair = pair_open(OPTIONS(.extended = true));

	expect_invalid_request(pair, IBV_WR_ATOMIC_FETCH_AND_ADD,
			       *SPAN(pair.responder->buffer, 4, 8));
}

ISOLATED_CASE(message_over_the_largest_size)
{
	struct pair pair = pair_open(OPTIONS());
	uint32_t largest = host_port_attr(host_a()).max_msg_sz;
	struct buffer *source = pair.requester->buffer;

	expect_failure(pair, *REQUEST(IBV_WR_SEND,
				      .local = SPANS({ source, 0, 1 }, { source, 0, largest })),
		       IBV_WC_LOC_LEN_ERR);
}

/* Once deregistration returns, the memory is the application's alone. */
ISOLATED_CASE(deregistration_stops_a_write_in_progress)
{
	const uint32_t size = 256 * KIB, writes = 60;
	struct pair pair = pair_open(OPTIONS(.buffer_size = size));
	struct buffer *target = pair.responder->buffer;
	const struct request *write = REQUEST(IBV_WR_RDMA_WRITE, .remote = SPAN(target, 0, size),
					      .local = SPAN(pair.requester->buffer, 0, size));
	struct ibv_wc wc;

	for (uint32_t i = 0; i < writes; i++)
		post_request(pair.requester, write);
	buffer_deregister(target);
	spans_scramble(write->remote);
	/* In case all the others were quicker. */
	post_request(pair.requester, write);

	do {
		WAIT_UNTIL(ibv_poll_cq(pair.requester->send_cq, 1, &wc));
	} while (wc.status == IBV_WC_SUCCESS);
	CHECK_EQ(wc.status, IBV_WC_REM_ACCESS_ERR);
	expect_responder_event(pair, IBV_EVENT_QP_ACCESS_ERR);
	buffer_verify(target);
}
