// SPDX-License-Identifier: GPL-2.0
/* Where completions are handled, and draining. */
#include "endpoint.h"

static const enum ib_poll_context contexts[] = {
	IB_POLL_DIRECT, IB_POLL_SOFTIRQ, IB_POLL_WORKQUEUE, IB_POLL_UNBOUND_WORKQUEUE,
};

static struct outcome sent[DEPTH], received[DEPTH];

static struct ib_sge slot(struct endpoint *endpoint, int index)
{
	return local_sge(endpoint, endpoint->buffer + index * 100, 100);
}

static void exchange(struct pair pair, int count)
{
	memset(pair.responder->buffer, 0, count * 100);
	for (int i = 0; i < count; i++) {
		CHECK_EQ(post_receive(pair.responder, slot(pair.responder, i), &received[i]), 0);
		CHECK_EQ(post_send(pair.requester, slot(pair.requester, i), &sent[i]), 0);
	}
	for (int i = 0; i < count; i++) {
		expect_outcome(pair.requester, &sent[i], IB_WC_SUCCESS);
		expect_outcome(pair.responder, &received[i], IB_WC_SUCCESS);
		CHECK_EQ(sent[i].wc.opcode, IB_WC_SEND);
		CHECK_EQ(received[i].wc.opcode, IB_WC_RECV);
	}
	CHECK(!memcmp(pair.responder->buffer, pair.requester->buffer, count * 100));
}

TEST_CASE(every_polling_context)
{
	FOR_EACH(context, contexts) {
		struct pair pair = pair_open(OPTIONS(.context = *context));
		bool in_work = *context == IB_POLL_WORKQUEUE || *context == IB_POLL_UNBOUND_WORKQUEUE;

		/* Each round needs the queue to have been armed again. */
		for (int count = 1; count <= DEPTH; count *= 2) {
			describe("context %d, %d messages", *context, count);
			exchange(pair, count);
			CHECK_EQ(received->in_softirq, *context == IB_POLL_SOFTIRQ);
			CHECK(*context == IB_POLL_SOFTIRQ || received->in_work == in_work);
		}
		pair_close(pair);
	}
}

static atomic_t events;

static void count_event(struct ib_cq *cq, void *context)
{
	atomic_inc(&events);
}

TEST_CASE(a_missed_completion_causes_the_event)
{
	struct pair pair = pair_open(OPTIONS(.context = IB_POLL_DIRECT));
	struct ib_cq *cq = pair.responder->cq;

	atomic_set(&events, 0);
	cq->comp_handler = count_event;
	CHECK_EQ(post_receive(pair.responder, slot(pair.responder, 0), received), 0);
	CHECK_EQ(post_send(pair.requester, slot(pair.requester, 0), sent), 0);
	expect_outcome(pair.requester, sent, IB_WC_SUCCESS);

	CHECK_EQ(ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS), 0);
	WAIT_UNTIL(atomic_read(&events) == 1);
	expect_outcome(pair.responder, received, IB_WC_SUCCESS);
	pair_close(pair);
}

static void expect_handled_on(int cpu, struct pair pair)
{
	int poster;

	for_each_online_cpu(poster) {
		CHECK_EQ(set_cpus_allowed_ptr(current, cpumask_of(poster)), 0);
		exchange(pair, 8);
		for (int i = 0; i < 8; i++) {
			CHECK_EQ(sent[i].cpu, cpu);
			CHECK_EQ(received[i].cpu, cpu);
		}
	}
}

/* The core polls these two kinds on the CPU that calls the handler. */
TEST_CASE(handler_runs_on_the_cpu_of_its_vector)
{
	static const enum ib_poll_context bound[] = { IB_POLL_SOFTIRQ, IB_POLL_WORKQUEUE };
	int vector = 0, cpu;

	CHECK(num_online_cpus() > 1);
	CHECK_EQ(host_a.device->num_comp_vectors, num_online_cpus());
	for_each_online_cpu(cpu) {
		FOR_EACH(context, bound) {
			struct pair pair = pair_open(OPTIONS(.context = *context, .vector = vector));

			describe("context %d, vector %d", *context, vector);
			expect_handled_on(cpu, pair);
			pair_close(pair);
		}
		vector++;
	}
}

static void expect_flushed_already(const struct outcome *outcomes)
{
	for (int i = 0; i < DEPTH; i++) {
		CHECK(outcomes[i].done);
		CHECK_EQ(outcomes[i].wc.status, IB_WC_WR_FLUSH_ERR);
	}
}

TEST_CASE(draining_flushes_both_queues)
{
	FOR_EACH(context, contexts) {
		struct pair pair = pair_open(OPTIONS(.context = *context));
		struct endpoint *endpoint = pair.requester;

		describe("context %d", *context);
		/* The peer has no receives, and sends nothing. */
		for (int i = 0; i < DEPTH; i++) {
			CHECK_EQ(post_send(endpoint, slot(endpoint, i), &sent[i]), 0);
			CHECK_EQ(post_receive(endpoint, slot(endpoint, i), &received[i]), 0);
		}
		ib_drain_qp(endpoint->qp);
		expect_flushed_already(sent);
		expect_flushed_already(received);
		pair_close(pair);
	}
}

TEST_CASE(draining_leaves_a_shared_queue_to_the_others)
{
	struct ib_srq_init_attr attr = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };
	struct ib_srq *srq = CHECK_PTR(ib_create_srq(host_b.pd, &attr));
	struct pair drained = pair_open(OPTIONS(.context = IB_POLL_WORKQUEUE, .srq = srq));
	struct pair other = pair_open(OPTIONS(.context = IB_POLL_WORKQUEUE, .srq = srq));

	exchange(drained, 4);
	CHECK_EQ(post_receive(other.responder, slot(other.responder, 0), received), 0);
	ib_drain_qp(drained.responder->qp);
	WAIT_UNTIL(test_bit(IB_EVENT_QP_LAST_WQE_REACHED, &drained.responder->events));

	CHECK_EQ(post_send(other.requester, slot(other.requester, 0), sent), 0);
	expect_outcome(other.requester, sent, IB_WC_SUCCESS);
	expect_outcome(other.responder, received, IB_WC_SUCCESS);
	pair_close(drained);
	pair_close(other);
	ib_destroy_srq(srq);
}
