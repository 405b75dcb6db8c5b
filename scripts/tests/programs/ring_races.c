// SPDX-License-Identifier: GPL-2.0
/*
 * An unprivileged process rewrites its rings from one thread, while another rings doorbells, resizes
 * and destroys. It knows the keys and addresses of a second process, whose traffic must stay exact.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/mappings.h"
#include "lib/random.h"
#include "lib/transfer.h"

#define ROUNDS 12
#define TURNS 60
#define SLOTS 16
#define CQ_SLOTS 64
/* What is sent and what is placed, which are the same in all buffers here. */
#define USED (4 * KIB)

/* The bystander's, in memory that both processes see. */
static struct {
	atomic_bool ready;
	struct rxe_sge buffers[2];
} *loot;

/* A ring, and its geometry as the driver gave it. */
struct target {
	struct mapping mapping;
	uint32_t log2_elem_size;
	uint32_t index_mask;
};

static struct target targets[MAX_MAPPINGS];
static atomic_int target_count;
static atomic_bool scribbling;
/* Packets that arrived between two failures, which show that the race is one. */
static uint64_t replayed;

/* Replaces libc's, so that a ring stays mapped after the provider has resized or destroyed it. */
int munmap(void *address, size_t size)
{
	(void)address, (void)size;
	return 0;
}

static void find_new_targets(void)
{
	struct mapping found[MAX_MAPPINGS];

	for (int i = list_mappings(found); i--;) {
		const struct rxe_queue_buf *ring = found[i].ring;
		int known = 0;

		while (known < target_count && targets[known].mapping.ring != ring)
			known++;
		if (known == target_count) {
			targets[known] = (struct target){ found[i], ring->log2_elem_size, ring->index_mask };
			target_count++;
		}
	}
}

static uint32_t wrong_value(uint32_t right)
{
	const struct rxe_sge *other = &loot->buffers[random_below(2)];
	const uint32_t values[] = {
		0, 1, MAX_SGE + 1, MAX_INLINE + 1, 1u << 31, UINT32_MAX, right + 1, right * 2,
		right ^ IBV_SEND_INLINE, random_below(16), random_u64(), other->lkey,
	};

	return values[random_below(ARRAY_SIZE(values))];
}

/* Briefly, so that a driver that looked twice would see both values. */
static void flicker(volatile uint32_t *word)
{
	uint32_t right = *word, wrong = wrong_value(right);

	for (int i = 0; i < 20; i++) {
		*word = wrong;
		*word = right;
	}
}

static void scribble_on(const struct target *target)
{
	volatile struct rxe_queue_buf *ring = target->mapping.ring;
	size_t words = ((size_t)(target->index_mask + 1) << target->log2_elem_size) / sizeof(uint32_t);

	switch (random_below(16)) {
	case 0:
		/* These stay wrong: where two CPUs rarely run at once, a flicker is rarely seen. */
		ring->log2_elem_size = wrong_value(target->log2_elem_size);
		ring->index_mask = wrong_value(target->index_mask);
		break;
	case 1:
		flicker(random_below(2) ? &ring->producer_index : &ring->consumer_index);
		break;
	case 2:
		/* This posts old requests again, or empties a completion queue. */
		if (target->index_mask == SLOTS - 1)
			ring->producer_index = ring->consumer_index + random_below(SLOTS);
		else
			ring->consumer_index = ring->producer_index;
		break;
	default:
		flicker((volatile uint32_t *)ring->data + random_below(words));
	}
}

static void *scribble(void *seed)
{
	random_seed((uintptr_t)seed);
	while (scribbling)
		scribble_on(&targets[random_below(target_count)]);
	return NULL;
}

/* Leaves a valid request in every slot. */
static void fill_rings(struct pair pair)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND_WITH_IMM,
	};

	for (size_t i = 0; i < 2 * SLOTS; i++) {
		uint32_t size = i % 3 ? USED : 32;
		enum ibv_wr_opcode opcode = opcodes[i % ARRAY_SIZE(opcodes)];
		bool is_inline = size < USED && opcode != IBV_WR_RDMA_READ;

		transfer_fresh(pair, opcode, is_inline ? IBV_SEND_INLINE : 0,
			       SPAN(pair.requester->buffer, 0, size), SPAN(pair.responder->buffer, 0, size));
	}
}

/* Aims a request at the bystander, as a source or as a target. */
static void trespass(struct mapping mapping)
{
	struct rxe_queue_buf *ring = mapping.ring;
	size_t slot_size = ring->log2_elem_size < 10 ? 1 << ring->log2_elem_size : 0;
	struct rxe_send_wqe *wqe = (void *)ring->data + random_below(SLOTS) * slot_size;

	if (ring->index_mask != SLOTS - 1 || slot_size < sizeof(*wqe) + sizeof(struct rxe_sge))
		return;
	if (random_below(2)) {
		wqe->dma.sge[0] = loot->buffers[0];
	} else {
		wqe->wr.wr.rdma.remote_addr = loot->buffers[1].addr;
		wqe->wr.wr.rdma.rkey = loot->buffers[1].lkey;
	}
}

/* From RTR on, a request that the scribbler has posted at the other end may fail it. */
static void start_unless_failed(struct endpoint *end)
{
	endpoint_advance(end, IBV_QPS_RTR);
	if (endpoint_try(end, endpoint_transition(end, IBV_QPS_RTS)))
		CHECK_EQ(endpoint_state(end), IBV_QPS_ERR);
}

static void take_turn(struct pair pair, struct ibv_srq *srq)
{
	struct endpoint *end = random_below(2) ? pair.requester : pair.responder;
	struct ibv_srq_attr depth = { .max_wr = SLOTS - 1 };
	int error;

	switch (random_below(10)) {
	case 0:
		error = ibv_resize_cq(end->send_cq, (CQ_SLOTS << random_below(2)) - 1);
		break;
	case 1:
		error = ibv_modify_srq(srq, &depth, IBV_SRQ_MAX_WR);
		break;
	case 2:
		if (endpoint_state(end) == IBV_QPS_RTS)
			return;
		if (end->options.psn != OPTIONS()->psn)
			replayed += (endpoint_query(end).rq_psn - end->options.psn) & PSN_MASK;
		pair_reset(pair);
		start_unless_failed(pair.requester);
		start_unless_failed(pair.responder);
		return;
	default:
		error = try_doorbell(end->qp);
	}
	if (error)
		CHECK_EQ(error, EINVAL);
	find_new_targets();
}

static void run_round(int round)
{
	struct ibv_srq_init_attr srq_attr = { .attr = { .max_wr = SLOTS - 1, .max_sge = 1 } };
	struct ibv_srq *srq = CHECK_PTR(ibv_create_srq(host_b()->pd, &srq_attr));
	struct endpoint_options options = *OPTIONS(.cap.max_send_wr = SLOTS - 1,
						   .cap.max_recv_wr = SLOTS - 1, .cap.max_inline_data = 32,
						   .cq_size = CQ_SLOTS - 1, .buffer_size = USED,
						   .cq_flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
	struct endpoint *requester = endpoint_create(host_a(), &options);
	pthread_t scribbler;
	struct pair pair;

	options.srq = round % 2 ? srq : NULL;
	pair = pair_connect(requester, endpoint_create(host_b(), &options));
	fill_rings(pair);
	fill_rings((struct pair){ pair.responder, pair.requester });
	find_new_targets();
	for (int i = 0; round % 3 == 2 && i < target_count; i++)
		trespass(targets[i].mapping);

	scribbling = true;
	CHECK_EQ(pthread_create(&scribbler, NULL, scribble, (void *)random_u64()), 0);
	for (int turn = 0; turn < TURNS; turn++)
		take_turn(pair, srq);
	endpoint_destroy_queues(pair.requester);
	endpoint_destroy_queues(pair.responder);
	CHECK_EQ(ibv_destroy_srq(srq), 0);
	scribbling = false;
	CHECK_EQ(pthread_join(scribbler, NULL), 0);

	/* Anything may be in its own regions by now, but nothing around them. */
	spans_scramble(SPANS({ pair.requester->buffer, 0, USED }, { pair.responder->buffer, 0, USED }));
	pair_verify(pair);
	while (target_count) {
		struct mapping mapping = targets[--target_count].mapping;

		CHECK_SYS(syscall(SYS_munmap, mapping.ring, mapping.size));
	}
}

static void misbehave(void)
{
	CHECK_SYS(setuid(NOBODY));
	/* For the stack trace of a failure. */
	CHECK_SYS(prctl(PR_SET_DUMPABLE, 1));
	WAIT_UNTIL(loot->ready);
	for (int round = 0; round < ROUNDS || !replayed; round++) {
		CHECK(round < 10 * ROUNDS);
		describe("round %d", round);
		run_round(round);
	}
}

TEST_CASE(only_its_own_queue_pairs_suffer)
{
	struct buffer *untouched[2];
	struct pair bystander;
	int status;
	pid_t child;

	loot = mmap(NULL, sizeof(*loot), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(loot != MAP_FAILED);
	child = CHECK_SYS(fork());
	if (!child) {
		misbehave();
		exit(EXIT_SUCCESS);
	}

	/* Otherwise its buffers would start with the same bytes as the child's. */
	random_seed(1);
	bystander = pair_open(OPTIONS());
	for (int i = 0; i < 2; i++) {
		untouched[i] = BUFFER(i ? host_b() : host_a(), USED);
		loot->buffers[i] = (struct rxe_sge){ untouched[i]->iova, USED, untouched[i]->lkey };
	}
	loot->ready = true;
	while (!CHECK_SYS(waitpid(child, &status, WNOHANG))) {
		expect_working(bystander);
		sleep_ms(20);
	}

	CHECK_EQ(status, 0);
	pair_verify(bystander);
	FOR_EACH(buffer, untouched)
		buffer_verify(*buffer);
}
