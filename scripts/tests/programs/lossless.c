// SPDX-License-Identifier: GPL-2.0
/* What a fabric must not lose. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/paging.h"
#include "lib/stall.h"

#define SENDERS 8
#define EACH 512
#define SIZE 4096

/*
 * Eight senders, let go at once, have four times what one receiver's inbox holds. It takes nothing until
 * the file that the option "until" names exists.
 */
TEST_CASE(incast)
{
	size_t slot = GRH_SIZE + SIZE, size = SENDERS * EACH * slot;
	uint8_t *memory = map_untouched(size);
	struct endpoint *receiver, *senders[SENDERS];
	uint32_t next[SENDERS] = { 0 };
	struct buffer *absent;

	stall_page_with_userfaultfd(memory, case_option("until"));
	absent = register_untouched(host_b(), memory, size, PAGED_ACCESS);
	receiver = endpoint_create(host_b(), OPTIONS(
		.type = IBV_QPT_UD, .cap.max_recv_wr = SENDERS * EACH, .cq_size = SENDERS * EACH));
	endpoint_advance(receiver, IBV_QPS_RTS);
	for (int i = 0; i < SENDERS * EACH; i++)
		post_receive(receiver, i, SPAN(absent, i * slot, slot));
	FOR_EACH(sender, senders) {
		*sender = endpoint_create(host_a(), OPTIONS(.type = IBV_QPT_UD, .cap.max_send_wr = EACH));
		endpoint_aim(*sender, host_b(), receiver->qp->qp_num);
		endpoint_advance(*sender, IBV_QPS_RTS);
		endpoint_move(*sender, IBV_QPS_SQD);
		for (int i = 0; i < EACH; i++)
			POST(*sender, IBV_WR_SEND_WITH_IMM, .unsignaled = true,
			     .local = SPAN((*sender)->buffer, 0, SIZE),
			     .immediate = (sender - senders) * EACH + i);
	}
	FOR_EACH(sender, senders)
		endpoint_resume(*sender);

	for (int i = 0; i < SENDERS * EACH; i++) {
		uint32_t label = expect_receive_completion(receiver, i, IBV_WC_SUCCESS).imm_data;

		CHECK_EQ(label % EACH, next[label / EACH % SENDERS]++);
	}
}

/* Prints a line for each round, until the file that the option "until" names exists. */
TEST_CASE(patient_stream)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct pair pair = pair_open(OPTIONS(.timeout = 20));

	/*
	 * A manager whose sweep is cut by the fault first waits for its lost queries. So it is for
	 * the queue pair to give up, which takes it two minutes.
	 */
	set_patience(150000);
	while (access(case_option("until"), F_OK)) {
		for (int i = 0; i < 30; i++)
			transfer_fresh(pair, opcodes[i % ARRAY_SIZE(opcodes)], 0,
				       SPAN(pair.requester->buffer, i, 15 * KIB),
				       SPAN(pair.responder->buffer, 0, 15 * KIB));
		puts("round");
		fflush(stdout);
	}
	pair_verify(pair);
}
