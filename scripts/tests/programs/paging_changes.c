// SPDX-License-Identifier: GPL-2.0
/* An on-demand region follows its process's memory, and refuses what the process could not do. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/paging.h"
#include "lib/placement.h"
#include "lib/refusal.h"

#define SIZE (64 * PAGE)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static const enum ibv_wr_opcode data_opcodes[] = {
	IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
};

/* The buffers start on a page, and are private unless they are given files. */
static struct pair open_paged(int requester_fd, int responder_fd)
{
	struct pair pair = pair_open(OPTIONS(.extended = true));

	pair.requester->buffer = PAGED_BUFFER(host_a(), SIZE, .fd = requester_fd);
	pair.responder->buffer = PAGED_BUFFER(host_b(), SIZE, .fd = responder_fd);
	return pair;
}

static const struct request *whole_transfer(struct pair pair, enum ibv_wr_opcode opcode)
{
	static struct span local[2], remote[2];
	static struct request request;

	local[0] = (struct span){ pair.requester->buffer, 1, SIZE - 3 };
	remote[0] = (struct span){ pair.responder->buffer, 2, SIZE - 3 };
	request = *REQUEST(opcode, .local = local, .remote = remote);
	return &request;
}

static void transfer_whole(struct pair pair, enum ibv_wr_opcode opcode)
{
	const struct request *request = whole_transfer(pair, opcode);

	describe("opcode %d", opcode);
	transfer_fresh(pair, opcode, 0, request->local, request->remote);
}

/* The device has used the old pages, at one end or the other, and must not use them again. */
static void change_between_transfers(void (*change)(struct buffer *))
{
	struct pair pair = open_paged(0, 0);
	struct buffer *const buffers[] = { pair.requester->buffer, pair.responder->buffer };

	FOR_EACH(opcode, data_opcodes) {
		FOR_EACH(buffer, buffers) {
			transfer_whole(pair, *opcode);
			change(*buffer);
			transfer(pair, whole_transfer(pair, *opcode));
			pair_verify(pair);
		}
	}
}

static void drop_some_pages(struct buffer *buffer)
{
	for (size_t offset = 0; offset < SIZE; offset += 3 * PAGE) {
		CHECK_SYS(madvise(buffer->data + offset, PAGE, MADV_DONTNEED));
		memset(buffer->model + offset, 0, PAGE);
	}
}

TEST_CASE(dropped_between_transfers)
{
	change_between_transfers(drop_some_pages);
}

static void move_other_pages_in(struct buffer *buffer)
{
	uint8_t *other = map_untouched(SIZE);

	spans_scramble(SPAN(buffer, 0, SIZE));
	memcpy(other, buffer->model, SIZE);
	memset(buffer->data, 0, SIZE);
	CHECK(mremap(other, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer->data) != MAP_FAILED);
}

TEST_CASE(remapped_between_transfers)
{
	change_between_transfers(move_other_pages_in);
}

static void expect_clean_exit(pid_t child)
{
	int status;

	CHECK_SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
}

TEST_CASE(forked_child_keeps_its_copy)
{
	struct pair pair = open_paged(0, 0);

	FOR_EACH(opcode, data_opcodes) {
		int done[2];
		pid_t child;

		transfer_whole(pair, *opcode);
		CHECK_SYS(pipe(done));
		child = CHECK_SYS(fork());
		if (!child) {
			CHECK(readable_within(done[0], HANG_TIMEOUT_MS));
			pair_verify(pair);
			_exit(0);
		}
		/* The process copies the source's pages, and the device the destination's. */
		transfer_whole(pair, *opcode);
		CHECK_EQ(write(done[1], "", 1), 1);
		expect_clean_exit(child);
	}
}

/* A thread that keeps changing the mappings of a pair's buffers, though not what they hold. */
struct disturber {
	void (*disturb)(struct buffer *buffer, int fd);
	struct pair pair;
	int fds[2];
	atomic_int rounds;
	atomic_bool stop;
};

static void *keep_disturbing(void *argument)
{
	struct disturber *disturber = argument;

	while (!disturber->stop) {
		uint64_t began = now_ms();

		disturber->disturb(disturber->pair.requester->buffer, disturber->fds[0]);
		disturber->disturb(disturber->pair.responder->buffer, disturber->fds[1]);
		disturber->rounds++;
		/* However slow the machine, a fault must have a chance to beat the next change. */
		sleep_ms(1 + 4 * (now_ms() - began));
	}
	return NULL;
}

static void change_during_transfers(void (*disturb)(struct buffer *, int), bool in_files)
{
	struct disturber disturber = { .disturb = disturb };
	pthread_t thread;

	FOR_EACH(fd, disturber.fds)
		*fd = in_files ? memory_file(SIZE) : 0;
	disturber.pair = open_paged(disturber.fds[0], disturber.fds[1]);
	CHECK_EQ(pthread_create(&thread, NULL, keep_disturbing, &disturber), 0);
	for (int round = 0; round < 5 || disturber.rounds < 30; round++) {
		struct pair pair = disturber.pair;

		FOR_EACH(opcode, data_opcodes)
			transfer_whole(pair, *opcode);
		transfer(pair, REQUEST(IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1,
				       .local = SPAN(pair.requester->buffer, 0, 8),
				       .remote = SPAN(pair.responder->buffer, 0, 8)));
	}
	disturber.stop = true;
	CHECK_EQ(pthread_join(thread, NULL), 0);
	pair_verify(disturber.pair);
}

static void page_out(struct buffer *buffer, int)
{
	buffer_page_out(buffer);
}

TEST_CASE(dropped_during_transfers)
{
	change_during_transfers(page_out, true);
}

static void map_again(struct buffer *buffer, int fd)
{
	CHECK(mmap(buffer->data, SIZE, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, PAGE) != MAP_FAILED);
}

TEST_CASE(remapped_during_transfers)
{
	change_during_transfers(map_again, true);
}

static void share_with_a_child(struct buffer *, int)
{
	pid_t child = CHECK_SYS(fork());

	if (!child)
		_exit(0);
	expect_clean_exit(child);
}

TEST_CASE(forked_during_transfers)
{
	change_during_transfers(share_with_a_child, false);
}

/* The page that these take away is the second of each buffer. */
static void unmap_page(struct buffer *buffer)
{
	CHECK_SYS(munmap(buffer->data + PAGE, PAGE));
}

static void protect_page(struct buffer *buffer)
{
	CHECK_SYS(mprotect(buffer->data + PAGE, PAGE, PROT_READ));
}

/* After a transfer that has left the device with every page, writable. */
static struct pair open_warm(void)
{
	struct pair pair = open_paged(0, 0);

	transfer_whole(pair, IBV_WR_RDMA_WRITE);
	transfer_whole(pair, IBV_WR_RDMA_READ);
	spans_scramble(SPAN(pair.requester->buffer, 0, SIZE));
	return pair;
}

static void post_on_lost_page(struct pair pair, enum ibv_wr_opcode opcode)
{
	const struct span *local = SPAN(pair.requester->buffer, PAGE + 8, 8);
	const struct span *remote = SPAN(pair.responder->buffer, PAGE + 8, 8);
	const struct request *request = REQUEST(opcode, .local = local, .remote = remote,
						.compare_add = 1);

	describe("opcode %d", opcode);
	request_prepare(pair, request);
	if (opcode == IBV_WR_ATOMIC_WRITE)
		post_atomic_write(pair.requester, remote, 1);
	else
		post_request(pair.requester, request);
}

static void expect_responder_failure(struct pair pair, enum ibv_wr_opcode opcode)
{
	post_on_lost_page(pair, opcode);
	if (opcode == IBV_WR_SEND) {
		expect_send_completion(pair.requester, 0, IBV_WC_REM_OP_ERR);
		expect_receive_completion(pair.responder, 0, IBV_WC_LOC_PROT_ERR);
	} else {
		expect_send_completion(pair.requester, 0, IBV_WC_REM_ACCESS_ERR);
		expect_async_event(host_b(), IBV_EVENT_QP_ACCESS_ERR, pair.responder->qp);
	}
}

ISOLATED_CASE(unmapped_at_the_responder)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_WRITE,
	};

	FOR_EACH(opcode, opcodes) {
		struct pair pair = open_warm();

		unmap_page(pair.responder->buffer);
		expect_responder_failure(pair, *opcode);
	}
}

ISOLATED_CASE(read_only_at_the_responder)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_WRITE,
	};

	FOR_EACH(opcode, opcodes) {
		struct pair pair = open_warm();

		protect_page(pair.responder->buffer);
		/* This leaves the device with the page, for reading. */
		transfer(pair, REQUEST(IBV_WR_RDMA_READ, .local = SPAN(pair.requester->buffer, 0, 8),
				       .remote = SPAN(pair.responder->buffer, PAGE, 8)));
		expect_responder_failure(pair, *opcode);
		buffer_verify(pair.responder->buffer);
	}
}

ISOLATED_CASE(unmapped_at_the_requester)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	FOR_EACH(opcode, opcodes) {
		struct pair pair = open_warm();

		unmap_page(pair.requester->buffer);
		post_on_lost_page(pair, *opcode);
		expect_send_completion(pair.requester, 0, IBV_WC_LOC_PROT_ERR);
		CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_RTS);
	}
}

ISOLATED_CASE(read_only_at_the_requester)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	FOR_EACH(opcode, opcodes) {
		struct pair pair = open_warm();

		protect_page(pair.requester->buffer);
		transfer(pair, REQUEST(IBV_WR_SEND, .local = SPAN(pair.requester->buffer, PAGE, 8),
				       .remote = SPAN(pair.responder->buffer, 0, 8)));
		post_on_lost_page(pair, *opcode);
		expect_send_completion(pair.requester, 0, IBV_WC_LOC_PROT_ERR);
		buffer_verify(pair.requester->buffer);
	}
}

ISOLATED_CASE(unmapped_under_a_datagram)
{
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD));
	struct buffer *source = PAGED_BUFFER(host_a(), SIZE), *inbox = PAGED_BUFFER(host_b(), SIZE);

	unmap_page(source);
	unmap_page(inbox);
	POST(pair.requester, IBV_WR_SEND, .local = SPAN(source, PAGE - 1, 2));
	expect_send_completion(pair.requester, 0, IBV_WC_LOC_PROT_ERR);
	endpoint_resume(pair.requester);

	post_receive(pair.responder, 0, SPAN(inbox, PAGE - GRH_SIZE, KIB));
	POST(pair.requester, IBV_WR_SEND, .local = SPAN(source, 0, 2));
	expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	expect_receive_completion(pair.responder, 0, IBV_WC_LOC_PROT_ERR);
}

ISOLATED_CASE(addresses_outside_the_process)
{
	static const uint64_t addresses[] = {
		0, 1ULL << 47, 1ULL << 63, 0xffff888000100000, UINT64_MAX - 7, UINT64_MAX - 3,
	};
	struct buffer region = *PAGED_BUFFER(host_b(), PAGE);

	FOR_EACH(address, addresses) {
		struct pair pair = pair_open(OPTIONS());

		describe("address %#lx", *address);
		region.iova = *address;
		POST(pair.requester, IBV_WR_RDMA_READ, .local = SPAN(pair.requester->buffer, 0, 8),
		     .remote = SPAN(&region, 0, 8));
		expect_access_refusal(pair);
	}
}

ISOLATED_CASE(rights_are_still_needed)
{
	struct buffer *region = PAGED_BUFFER(host_b(), PAGE,
					     .access = PAGED_ACCESS & ~IBV_ACCESS_REMOTE_WRITE);
	struct pair pair = pair_open(OPTIONS());

	POST(pair.requester, IBV_WR_RDMA_WRITE, .local = SPAN(pair.requester->buffer, 0, 8),
	     .remote = SPAN(region, 0, 8));
	expect_access_refusal(pair);
	buffer_verify(region);
}

/* The context, which holds the region, outlives the process whose memory it is. */
ISOLATED_CASE(owner_has_exited)
{
	struct buffer *region = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct pair pair = pair_open(OPTIONS());
	uint8_t *memory = map_untouched(PAGE);
	pid_t child = CHECK_SYS(fork());

	if (!child) {
		*region = *register_untouched(host_b(), memory, PAGE, PAGED_ACCESS);
		_exit(0);
	}
	expect_clean_exit(child);
	POST(pair.requester, IBV_WR_RDMA_WRITE, .local = SPAN(pair.requester->buffer, 0, 8),
	     .remote = SPAN(region, 0, 8));
	expect_access_refusal(pair);
	CHECK_EQ(page_state(memory), PAGE_ABSENT);
}

#define QUEUED_WRITES 32

/* Each page that they touch, at either end, is absent. */
static struct pair start_faulting_writes(void)
{
	const size_t size = QUEUED_WRITES * SIZE;
	struct pair pair = pair_open(OPTIONS());
	struct buffer *source = register_untouched(host_a(), map_untouched(size), size, PAGED_ACCESS);
	struct buffer *target = register_untouched(host_b(), map_untouched(size), size, PAGED_ACCESS);

	pair.requester->buffer = source;
	pair.responder->buffer = target;
	for (size_t offset = 0; offset < size; offset += SIZE)
		POST(pair.requester, IBV_WR_RDMA_WRITE, .local = SPAN(source, offset, SIZE),
		     .remote = SPAN(target, offset, SIZE));
	expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	return pair;
}

static enum ibv_wc_status first_failure(struct pair pair)
{
	struct ibv_wc wc;

	/* In case all the others were quicker. */
	POST(pair.requester, IBV_WR_RDMA_WRITE, .local = SPAN(pair.requester->buffer, 0, 8),
	     .remote = SPAN(pair.responder->buffer, 0, 8));
	do {
		WAIT_UNTIL(ibv_poll_cq(pair.requester->send_cq, 1, &wc));
	} while (wc.status == IBV_WC_SUCCESS);
	return wc.status;
}

ISOLATED_CASE(deregistered_under_traffic)
{
	struct pair pair = start_faulting_writes();
	struct buffer *target = pair.responder->buffer;

	describe("the target");
	memset(pair.requester->buffer->data, 1, target->size);
	buffer_deregister(target);
	buffer_page_out(target);
	CHECK_EQ(first_failure(pair), IBV_WC_REM_ACCESS_ERR);
	/* A fault that was under way may still bring its pages in, but nothing is written to them. */
	CHECK(!memchr(target->data, 1, target->size));

	describe("the source");
	pair = start_faulting_writes();
	buffer_deregister(pair.requester->buffer);
	CHECK_EQ(first_failure(pair), IBV_WC_LOC_PROT_ERR);
}

ISOLATED_CASE(queue_pairs_go_under_traffic)
{
	struct pair pair = start_faulting_writes();

	describe("resetting");
	pair_reconnect(pair);
	pair.requester->buffer = absent_buffer(host_a(), SIZE);
	pair.responder->buffer = absent_buffer(host_b(), SIZE);
	while (ibv_poll_cq(pair.requester->send_cq, 1, &(struct ibv_wc){ 0 }))
		;
	expect_working(pair);

	describe("destroying");
	pair = start_faulting_writes();
	CHECK_EQ(ibv_destroy_qp(pair.responder->qp), 0);
	CHECK_EQ(ibv_destroy_qp(pair.requester->qp), 0);
	buffer_deregister(pair.requester->buffer);
	buffer_deregister(pair.responder->buffer);
}
