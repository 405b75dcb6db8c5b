// SPDX-License-Identifier: GPL-2.0
/*
 * A responder's page fault that lasts until the file "until" exists. The option "by" says what holds it up:
 * "userfaultfd" or "fuse".
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>

#include "lib/paging.h"
#include "lib/stall.h"

#define SIZE 8
/* Four seconds, of which the responder waits only a half in silence. */
#define PATIENT .timeout = 20, .retry_cnt = 0

struct stalled {
	struct pair pair;
	struct buffer *target;
};

static struct stalled post_to_stalled_page(enum ibv_wr_opcode opcode,
					   const struct endpoint_options *options)
{
	struct pair pair = pair_open(options);
	uint8_t *memory = map_untouched(PAGE);
	struct buffer *target;

	/* Neither we nor whoever serves the page may keep a namespace alive. */
	host_leave(host_a());
	host_leave(host_b());
	if (strcmp(case_option("by"), "fuse"))
		stall_page_with_userfaultfd(memory, case_option("until"));
	else
		stall_page_with_fuse(memory, case_option("until"));
	target = register_untouched(host_b(), memory, PAGE, PAGED_ACCESS);
	if (is_send(opcode))
		post_receive(pair.responder, 0, SPAN(target, 0, SIZE));
	POST(pair.requester, opcode, .local = SPAN(pair.requester->buffer, 0, SIZE),
	     .remote = is_send(opcode) ? NULL : SPAN(target, 0, SIZE));
	return (struct stalled){ pair, target };
}

static struct stalled stall_until_rnr_naks(enum ibv_wr_opcode opcode)
{
	uint64_t naks = host_counter(host_a(), "rcvd_rnr_err");
	struct stalled stalled = post_to_stalled_page(opcode, OPTIONS(PATIENT, .min_rnr_timer = 24));

	/* That is longer than one worker waits for the page. */
	WAIT_UNTIL(host_counter(host_a(), "rcvd_rnr_err") >= naks + 20);
	expect_no_completion(stalled.pair.requester);
	return stalled;
}

static void expect_success_in_the_end(enum ibv_wr_opcode opcode)
{
	struct stalled stalled = stall_until_rnr_naks(opcode);

	CHECK_SYS(creat(case_option("until"), 0600));
	expect_send_completion(stalled.pair.requester, 0, IBV_WC_SUCCESS);
	CHECK(!memcmp(stalled.target->data, stalled.pair.requester->buffer->data, SIZE));
}

TEST_CASE(a_send_succeeds_in_the_end)
{
	expect_success_in_the_end(IBV_WR_SEND);
}

TEST_CASE(a_write_succeeds_in_the_end)
{
	expect_success_in_the_end(IBV_WR_RDMA_WRITE);
}

TEST_CASE(a_read_succeeds_in_the_end)
{
	expect_success_in_the_end(IBV_WR_RDMA_READ);
}

TEST_CASE(an_atomic_succeeds_in_the_end)
{
	expect_success_in_the_end(IBV_WR_ATOMIC_FETCH_AND_ADD);
}

TEST_CASE(a_requester_without_rnr_retries_gives_up)
{
	struct stalled stalled = post_to_stalled_page(IBV_WR_RDMA_WRITE, OPTIONS(PATIENT, .rnr_retry = 0));

	expect_send_completion(stalled.pair.requester, 0, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_CASE(destroying_does_not_wait)
{
	struct stalled stalled = stall_until_rnr_naks(IBV_WR_RDMA_WRITE);

	CHECK_EQ(ibv_dereg_mr(stalled.target->mr), 0);
	CHECK_EQ(ibv_destroy_qp(stalled.pair.responder->qp), 0);
	/* The FUSE server has not given up meanwhile. */
	CHECK_LE(waitpid(-1, NULL, WNOHANG), 0);
}

/* Says when it has stalled, and then waits to be killed. */
TEST_CASE(for_ever)
{
	set_patience(600000);
	stall_until_rnr_naks(IBV_WR_RDMA_WRITE);
	puts("stalled");
	fflush(stdout);
	for (;;)
		sleep_ms(1000);
}
