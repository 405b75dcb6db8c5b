// SPDX-License-Identifier: GPL-2.0
/* Posting from every context, and what the caller may do with its memory afterwards. */
#include <linux/hrtimer.h>
#include <linux/random.h>
#include <linux/vmalloc.h>

#include "endpoint.h"

#define MAX_INLINE 512
#define SLOT (BUFFER_SIZE / DEPTH)

static struct pair pair;
static struct outcome sent[DEPTH], received[DEPTH];
static int refusals;

static struct ib_sge slot(struct endpoint *endpoint, int index)
{
	return local_sge(endpoint, endpoint->buffer + index * SLOT, SLOT);
}

static void post_messages(void)
{
	for (int i = 0; i < DEPTH; i++) {
		refusals += !!post_receive(pair.responder, slot(pair.responder, i), &received[i]);
		refusals += !!post_send(pair.requester, slot(pair.requester, i), &sent[i]);
	}
}

static void post_through(void (*post)(void))
{
	pair = pair_open(OPTIONS(.context = IB_POLL_SOFTIRQ));
	post();
	CHECK_EQ(refusals, 0);
	for (int i = 0; i < DEPTH; i++) {
		describe("message %d", i);
		expect_outcome(pair.requester, &sent[i], IB_WC_SUCCESS);
		expect_outcome(pair.responder, &received[i], IB_WC_SUCCESS);
		CHECK_EQ(received[i].wc.byte_len, SLOT);
	}
	CHECK(!memcmp(pair.responder->buffer, pair.requester->buffer, BUFFER_SIZE));
	pair_close(pair);
}

/* A real client's handler would take this lock too. With PREEMPT_RT it leaves interrupts on. */
static void post_under_a_lock(void)
{
	static DEFINE_SPINLOCK(lock);
	int handled_under_the_lock = 0;
	bool stayed_off;

	spin_lock_irq(&lock);
	post_messages();
	stayed_off = irqs_disabled();
	for (int i = 0; i < DEPTH; i++)
		handled_under_the_lock += (READ_ONCE(sent[i].task) == current) +
					  (READ_ONCE(received[i].task) == current);
	spin_unlock_irq(&lock);
	CHECK_EQ(stayed_off, !IS_ENABLED(CONFIG_PREEMPT_RT));
	CHECK_EQ(handled_under_the_lock, 0);
}

TEST_CASE(with_interrupts_off)
{
	post_through(post_under_a_lock);
}

static bool timer_has_run;

static enum hrtimer_restart post_on_expiry(struct hrtimer *timer)
{
	post_messages();
	smp_store_release(&timer_has_run, true);
	return HRTIMER_NORESTART;
}

static void post_from_a_timer(enum hrtimer_mode mode)
{
	static struct hrtimer timer;

	hrtimer_setup(&timer, post_on_expiry, CLOCK_MONOTONIC, mode);
	hrtimer_start(&timer, ms_to_ktime(1), mode);
	WAIT_UNTIL(smp_load_acquire(&timer_has_run));
	hrtimer_cancel(&timer);
}

/* Not HRTIMER_MODE_REL_HARD, whose handlers may take only raw spinlocks, unlike a device's. */
static void post_from_a_hard_timer(void)
{
	post_from_a_timer(HRTIMER_MODE_REL);
}

TEST_CASE(from_an_interrupt)
{
	post_through(post_from_a_hard_timer);
}

static void post_from_a_soft_timer(void)
{
	post_from_a_timer(HRTIMER_MODE_REL_SOFT);
}

TEST_CASE(from_a_softirq)
{
	post_through(post_from_a_soft_timer);
}

/* A SEND has no more than struct ib_send_wr. This one ends where vmalloc()'s guard page begins. */
TEST_CASE(nothing_is_read_past_a_short_request)
{
	void *page = CHECK_PTR(vzalloc(PAGE_SIZE));
	struct ib_send_wr *wr = page + PAGE_SIZE - sizeof(*wr);
	struct ib_sge sge;

	pair = pair_open(OPTIONS(.context = IB_POLL_DIRECT));
	sge = slot(pair.requester, 0);
	*wr = (struct ib_send_wr){ .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };
	CHECK_EQ(post_receive(pair.responder, slot(pair.responder, 0), received), 0);
	execute(pair.requester, wr, IB_WC_SUCCESS);
	expect_outcome(pair.responder, received, IB_WC_SUCCESS);
	CHECK(!memcmp(pair.responder->buffer, pair.requester->buffer, SLOT));
	pair_close(pair);
	vfree(page);
}

/* A kernel client gets no time to post a receive that it should have posted before. */
TEST_CASE(a_late_receive_is_too_late)
{
	struct pair other = pair_open(OPTIONS(.context = IB_POLL_DIRECT));
	struct ib_rdma_wr write = { .wr.opcode = IB_WR_RDMA_WRITE };

	pair = pair_open(OPTIONS(.context = IB_POLL_DIRECT, .no_rnr_retry = true));
	CHECK_EQ(post_send(pair.requester, slot(pair.requester, 0), sent), 0);
	/* The SEND arrives before these do. */
	for (int i = 0; i < 10; i++)
		execute(other.requester, &write.wr, IB_WC_SUCCESS);
	CHECK_EQ(post_receive(pair.responder, slot(pair.responder, 0), received), 0);
	expect_outcome(pair.requester, sent, IB_WC_RNR_RETRY_EXC_ERR);
	pair_close(pair);
	pair_close(other);
}

/* In two pieces with no key, from memory that is overwritten at once. */
static int post_inline(u32 length)
{
	static u8 scratch[MAX_INLINE + 1];
	struct ib_sge sges[] = {
		{ (uintptr_t)scratch, length / 3 },
		{ (uintptr_t)scratch + length / 3, length - length / 3 },
	};
	struct ib_send_wr wr = {
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_INLINE,
		.sg_list = sges,
		.num_sge = ARRAY_SIZE(sges),
	};
	int error;

	memcpy(scratch, pair.requester->buffer, length);
	error = post_request(pair.requester, &wr, sent);
	memset(scratch, 0, sizeof(scratch));
	return error;
}

TEST_CASE(inline_data_is_copied_at_once)
{
	static const u32 lengths[] = { 0, 1, 3, 16, 17, 255, MAX_INLINE - 1, MAX_INLINE };

	pair = pair_open(OPTIONS(.context = IB_POLL_DIRECT, .inline_size = MAX_INLINE));
	FOR_EACH(length, lengths) {
		describe("%u bytes", *length);
		get_random_bytes(pair.requester->buffer, MAX_INLINE);
		/* Before its receive, so that what arrives is sent after the overwriting. */
		CHECK_EQ(post_inline(*length), 0);
		CHECK_EQ(post_receive(pair.responder, slot(pair.responder, 0), received), 0);
		expect_outcome(pair.requester, sent, IB_WC_SUCCESS);
		expect_outcome(pair.responder, received, IB_WC_SUCCESS);
		CHECK_EQ(received->wc.byte_len, *length);
		CHECK(!memcmp(pair.responder->buffer, pair.requester->buffer, *length));
	}
	pair_close(pair);
}

TEST_CASE(inline_data_past_the_limit_is_refused)
{
	struct ib_qp_init_attr attr;

	pair = pair_open(OPTIONS(.context = IB_POLL_DIRECT, .inline_size = MAX_INLINE));
	CHECK_EQ(post_inline(MAX_INLINE + 1), -EINVAL);
	attr = qp_attributes(pair.requester, OPTIONS(.inline_size = MAX_INLINE + 1));
	CHECK_EQ(PTR_ERR(ib_create_qp(host_a.pd, &attr)), -EINVAL);
	pair_close(pair);
}

/* As those of ib_isert are. Only the debug kernel checks for it. */
TEST_CASE(requests_may_be_misaligned)
{
	u8 room[sizeof(struct ib_rdma_wr) + 4] __aligned(8);
	struct ib_recv_wr *receive = (void *)room + 4;
	struct ib_rdma_wr *write = (void *)room + 4;
	struct ib_sge sge;

	pair = pair_open(OPTIONS(.context = IB_POLL_DIRECT));
	sge = slot(pair.responder, 0);
	*receive = (struct ib_recv_wr){ .wr_cqe = outcome_init(received), .sg_list = &sge, .num_sge = 1 };
	CHECK_EQ(ib_post_recv(pair.responder->qp, receive, NULL), 0);
	*write = (struct ib_rdma_wr){ .wr = { .opcode = IB_WR_RDMA_WRITE_WITH_IMM, .ex.imm_data = 7 } };
	execute(pair.requester, &write->wr, IB_WC_SUCCESS);
	expect_outcome(pair.responder, received, IB_WC_SUCCESS);
	CHECK_EQ(received->wc.ex.imm_data, 7);
	pair_close(pair);
}
