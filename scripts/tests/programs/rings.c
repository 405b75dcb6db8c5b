// SPDX-License-Identifier: GPL-2.0
/* An application may write anything into the rings that it shares with the driver. */
#include "lib/mappings.h"
#include "lib/random.h"
#include "lib/transfer.h"

/* Sizes that no other ring of the process has, by which the mappings are told apart. */
#define SEND_SLOTS 512
#define RECEIVE_SLOTS 1024
#define COMPLETION_SLOTS 2048
#define MESSAGE_SIZE 3000

struct victim {
	struct pair pair;
	struct rxe_queue_buf *send;
	struct rxe_queue_buf *receive;
	/* One of its two completion queues. */
	struct rxe_queue_buf *completions;
	/* A valid SEND and a valid receive, in their rings' first slots but not yet published. */
	struct rxe_send_wqe *send_wqe;
	struct rxe_recv_wqe *receive_wqe;
};

static struct rxe_queue_buf *find_ring(uint32_t slots)
{
	struct mapping mappings[MAX_MAPPINGS];

	for (int i = list_mappings(mappings); i--;)
		if (mappings[i].ring->index_mask == slots - 1)
			return mappings[i].ring;
	fail("no mapped ring has %u slots", slots);
}

static void describe_buffer(struct rxe_dma_info *dma, const struct buffer *buffer)
{
	dma->length = MESSAGE_SIZE;
	dma->resid = MESSAGE_SIZE;
	dma->num_sge = 1;
	dma->sge[0] = (struct rxe_sge){ buffer->iova, MESSAGE_SIZE, buffer->lkey };
}

static struct victim victim_open(void)
{
	const struct endpoint_options *marked = OPTIONS(.cap.max_send_wr = SEND_SLOTS - 1,
							.cap.max_recv_wr = RECEIVE_SLOTS - 1,
							.cq_size = COMPLETION_SLOTS - 1);
	struct victim victim = {
		.pair = pair_connect(endpoint_create(host_a(), marked),
				     endpoint_create(host_b(), OPTIONS())),
	};

	victim.send = find_ring(SEND_SLOTS);
	victim.receive = find_ring(RECEIVE_SLOTS);
	victim.completions = find_ring(COMPLETION_SLOTS);

	victim.send_wqe = (struct rxe_send_wqe *)victim.send->data;
	victim.send_wqe->wr.opcode = IBV_WR_SEND;
	victim.send_wqe->wr.send_flags = IBV_SEND_SIGNALED;
	describe_buffer(&victim.send_wqe->dma, victim.pair.requester->buffer);
	victim.receive_wqe = (struct rxe_recv_wqe *)victim.receive->data;
	describe_buffer(&victim.receive_wqe->dma, victim.pair.requester->buffer);
	return victim;
}

static void publish(struct rxe_queue_buf *ring, uint32_t producer_index)
{
	__atomic_store_n(&ring->producer_index, producer_index, __ATOMIC_RELEASE);
}

static void ring_doorbell(struct victim victim)
{
	CHECK_EQ(try_doorbell(victim.pair.requester->qp), 0);
}

/* The SEND that victim_open() wrote, or the one that fills its receive. */
#define MESSAGE(pair) REQUEST(IBV_WR_SEND,					\
			      .local = SPAN((pair).requester->buffer, 0, MESSAGE_SIZE),	\
			      .remote = SPAN((pair).responder->buffer, 0, MESSAGE_SIZE))

static void submit_send(struct victim victim)
{
	request_prepare(victim.pair, MESSAGE(victim.pair));
	publish(victim.send, 1);
	ring_doorbell(victim);
}

/* Returns the pair in the direction of the message. */
static struct pair fill_receive(struct victim victim)
{
	struct pair back = { victim.pair.responder, victim.pair.requester };

	publish(victim.receive, 1);
	post_request(back.requester, MESSAGE(back));
	return back;
}

static void expect_garbled_send(struct victim victim)
{
	submit_send(victim);
	expect_send_completion(victim.pair.requester, victim.send_wqe->wr.wr_id,
			       IBV_WC_LOC_QP_OP_ERR);
	CHECK_EQ(endpoint_state(victim.pair.requester), IBV_QPS_ERR);
	expect_no_completion(victim.pair.responder);
	pair_verify(victim.pair);
	endpoint_destroy_queues(victim.pair.requester);
}

ISOLATED_CASE(send_with_bad_opcode)
{
	/* The second is the kernel's own IB_WR_REG_MR, whose WQE would hold a pointer. */
	static const uint32_t opcodes[] = { IBV_WR_TSO, 0x20, 0xff, UINT32_MAX };

	FOR_EACH(opcode, opcodes) {
		struct victim victim = victim_open();

		describe("opcode %#x", *opcode);
		victim.send_wqe->wr.opcode = *opcode;
		expect_garbled_send(victim);
	}
}

static const uint32_t excessive_sge_counts[] = { MAX_SGE + 1, 1 << 28, UINT32_MAX };

ISOLATED_CASE(send_with_too_many_sges)
{
	FOR_EACH(count, excessive_sge_counts) {
		struct victim victim = victim_open();

		describe("%u SGEs", *count);
		victim.send_wqe->dma.num_sge = *count;
		expect_garbled_send(victim);
	}
}

ISOLATED_CASE(inline_data_longer_than_its_slot)
{
	static const uint32_t lengths[] = { MAX_INLINE + 1, MIB, UINT32_MAX };

	FOR_EACH(length, lengths) {
		struct victim victim = victim_open();

		describe("%u bytes", *length);
		victim.send_wqe->wr.send_flags |= IBV_SEND_INLINE;
		victim.send_wqe->dma.length = *length;
		victim.send_wqe->dma.resid = *length;
		expect_garbled_send(victim);
	}
}

ISOLATED_CASE(receive_with_too_many_sges)
{
	FOR_EACH(count, excessive_sge_counts) {
		struct victim victim = victim_open();
		struct pair back;

		describe("%u SGEs", *count);
		victim.receive_wqe->dma.num_sge = *count;
		back = fill_receive(victim);
		expect_receive_completion(back.responder, 0, IBV_WC_LOC_QP_OP_ERR);
		expect_send_completion(back.requester, 0, IBV_WC_REM_OP_ERR);
		pair_verify(back);
		endpoint_destroy_queues(victim.pair.requester);
	}
}

static void spoil_cursors(struct rxe_dma_info *dma)
{
	dma->resid = random_u64();
	dma->cur_sge = random_u64();
	dma->sge_offset = random_u64();
}

/* The ABI has room for the driver's progress in each WQE. None of it may be believed. */
ISOLATED_CASE(progress_fields_are_ignored)
{
	struct victim victim = victim_open();
	struct rxe_send_wqe *wqe = victim.send_wqe;
	struct pair back;

	random_fill(&wqe->status, (char *)&wqe->dma - (char *)&wqe->status);
	spoil_cursors(&wqe->dma);
	submit_send(victim);
	request_finish(victim.pair, MESSAGE(victim.pair));

	spoil_cursors(&victim.receive_wqe->dma);
	spans_scramble(SPAN(victim.pair.responder->buffer, 0, MESSAGE_SIZE));
	back = fill_receive(victim);
	request_finish(back, MESSAGE(back));
}

ISOLATED_CASE(length_beyond_the_sges_reads_nothing_more)
{
	struct victim victim = victim_open();
	struct endpoint *sender = victim.pair.requester;
	struct ibv_wc wc;

	victim.send_wqe->dma.length = 2 * MESSAGE_SIZE;
	post_receive(victim.pair.responder, 0, SPAN(victim.pair.responder->buffer, 0, 8 * KIB));
	publish(victim.send, 1);
	ring_doorbell(victim);

	/* The driver may go by the SGEs or refuse the WQE. */
	WAIT_UNTIL(ibv_poll_cq(sender->send_cq, 1, &wc));
	if (wc.status == IBV_WC_SUCCESS)
		model_copy(MESSAGE(victim.pair)->remote, MESSAGE(victim.pair)->local);
	else
		CHECK_EQ(wc.status, IBV_WC_LOC_QP_OP_ERR);
	pair_verify(victim.pair);
}

ISOLATED_CASE(wqe_is_read_once)
{
	struct victim victim = victim_open();
	uint64_t refusals = host_counter(host_a(), "rcvd_rnr_err");

	/* With no receive posted, the SEND is repeated until after its WQE has been overwritten. */
	publish(victim.send, 1);
	ring_doorbell(victim);
	WAIT_UNTIL(host_counter(host_a(), "rcvd_rnr_err") > refusals);
	random_fill(victim.send_wqe, 1 << victim.send->log2_elem_size);

	request_prepare(victim.pair, MESSAGE(victim.pair));
	request_finish(victim.pair, MESSAGE(victim.pair));
}

ISOLATED_CASE(geometry_is_not_read_back)
{
	struct victim victim = victim_open();
	struct rxe_queue_buf *rings[] = { victim.send, victim.receive };
	struct pair back;

	FOR_EACH(ring, rings) {
		(*ring)->log2_elem_size = 31;
		(*ring)->index_mask = UINT32_MAX;
		(*ring)->consumer_index = 0x7fffff00;
	}
	submit_send(victim);
	request_finish(victim.pair, MESSAGE(victim.pair));
	back = fill_receive(victim);
	request_finish(back, MESSAGE(back));
}

static void fill_with_noise(struct rxe_queue_buf *ring)
{
	random_fill(ring->data, (size_t)(ring->index_mask + 1) << ring->log2_elem_size);
	ring->consumer_index = random_u64();
	/* Far out of range, and not zero when masked. */
	publish(ring, random_u64() | 0x80000001);
}

ISOLATED_CASE(noise_everywhere)
{
	for (int round = 0; round < 8; round++) {
		struct victim victim = victim_open();
		struct endpoint *sender = victim.pair.responder;

		describe("round %d", round);
		fill_with_noise(victim.send);
		fill_with_noise(victim.receive);
		fill_with_noise(victim.completions);
		/* Either ring may be the first to be read. */
		if (round % 2)
			POST(sender, IBV_WR_SEND, .local = SPAN(sender->buffer, 0, 64));
		else
			ring_doorbell(victim);
		WAIT_UNTIL(endpoint_state(victim.pair.requester) == IBV_QPS_ERR);
		pair_verify(victim.pair);
		endpoint_destroy_queues(victim.pair.requester);
	}
}
