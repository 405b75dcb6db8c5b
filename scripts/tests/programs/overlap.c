// SPDX-License-Identifier: GPL-2.0
/* Within one device, a request's source and destination may be the same memory. */
#include <string.h>

#include "lib/transfer.h"

/* An adapter reads a packet's whole payload before it places any of it. */
TEST_CASE(one_packet_may_land_on_its_source)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	static const ptrdiff_t shifts[] = { -255, -8, -1, 0, 1, 8, 255 };
	const uint32_t size = 256;
	struct pair pair = pair_open(OPTIONS());
	struct buffer *local = BUFFER(host_a(), PAGE);
	struct buffer remote = *local;

	remote.rkey = CHECK_PTR(ibv_reg_mr(host_b()->pd, local->data, PAGE, FULL_ACCESS))->rkey;
	FOR_EACH(opcode, opcodes) {
		FOR_EACH(shift, shifts) {
			uint8_t *near = local->model + size, *far = near + *shift;

			describe("opcode %d, shifted by %td", *opcode, *shift);
			spans_scramble(SPAN(local, 0, PAGE));
			POST(pair.requester, *opcode, .local = SPAN(local, size, size),
			     .remote = SPAN(&remote, size + *shift, size));
			expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
			if (*opcode == IBV_WR_RDMA_WRITE)
				memmove(far, near, size);
			else
				memmove(near, far, size);
			buffer_verify(local);
		}
	}
}
