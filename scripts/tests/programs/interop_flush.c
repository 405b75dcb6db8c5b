// SPDX-License-Identifier: GPL-2.0
/*
 * rdma_rxe's ICRC of a FLUSH is wrong, so each driver drops the other's. test_interop.py captures
 * the packets, to show that nothing else differs.
 */
#include "lib/placement.h"
#include "lib/remote.h"

TEST_CASE(flush_is_never_answered)
{
	struct endpoint *endpoint = connect_to_remote(OPTIONS(.extended = true, .timeout = 14,
							      .retry_cnt = 1));
	/* No responder looks at these, and the test knows them. */
	struct buffer region = { .iova = 0x1122334455667788, .rkey = 0x99aabbcc };

	if (is_requester()) {
		post_flush(endpoint, SPAN(&region, 0, 0x1234), IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
		expect_send_completion(endpoint, 0, IBV_WC_RETRY_EXC_ERR);
	}
	meet();
}
