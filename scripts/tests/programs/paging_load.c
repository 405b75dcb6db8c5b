// SPDX-License-Identifier: GPL-2.0
/* Traffic that faults at both ends without end, for a test to interrupt. */
#include <stdio.h>

#include "lib/paging.h"

#define SIZE MIB

TEST_CASE(until_an_error)
{
	struct endpoint *requester = pair_open(OPTIONS(.timeout = 14)).requester;
	struct buffer *local = absent_buffer(host_a(), SIZE), *remote = absent_buffer(host_b(), SIZE);

	for (int round = 0;; round++) {
		const struct request *request = REQUEST(round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
							.local = SPAN(local, 0, SIZE),
							.remote = SPAN(remote, 0, SIZE));
		struct ibv_wc wc;

		if (try_post_request(requester, request))
			break;
		WAIT_UNTIL(CHECK_SYS(ibv_poll_cq(requester->send_cq, 1, &wc)));
		if (wc.status != IBV_WC_SUCCESS)
			break;
		if (round == 1) {
			puts("flowing");
			fflush(stdout);
		}
		buffer_page_out(local);
		buffer_page_out(remote);
	}
}
