// SPDX-License-Identifier: GPL-2.0
/* A pinned region of 2 GiB works to its last byte. */
#include <sys/mman.h>

#include "lib/transfer.h"

#define REGION_SIZE (2048ULL * MIB)

static void reach_all_over(uint8_t *memory)
{
	static const size_t offsets[] = { 0, REGION_SIZE / 2 - PAGE / 2, REGION_SIZE - PAGE };
	struct ibv_mr *mr = CHECK_PTR(ibv_reg_mr(host_b()->pd, memory, REGION_SIZE, FULL_ACCESS));
	struct buffer region = { .iova = (uintptr_t)memory, .rkey = mr->rkey };
	struct endpoint *requester = pair_open(OPTIONS()).requester;
	struct buffer *local = requester->buffer;

	FOR_EACH(offset, offsets) {
		const struct span *remote = SPAN(&region, *offset, PAGE);

		describe("offset %zu", *offset);
		spans_scramble(SPAN(local, 0, PAGE));
		POST(requester, IBV_WR_RDMA_WRITE, .local = SPAN(local, 0, PAGE), .remote = remote);
		expect_send_completion(requester, 0, IBV_WC_SUCCESS);
		CHECK(!memcmp(memory + *offset, local->model, PAGE));

		POST(requester, IBV_WR_RDMA_READ, .local = SPAN(local, PAGE, PAGE),
		     .remote = remote);
		expect_send_completion(requester, 0, IBV_WC_SUCCESS);
		CHECK(!memcmp(local->data + PAGE, local->model, PAGE));
	}
	CHECK_EQ(ibv_dereg_mr(mr), 0);
}

static uint8_t *map_region(int flags)
{
	uint8_t *memory = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

TEST_CASE(ordinary_pages)
{
	uint8_t *memory = map_region(0);

	CHECK_SYS(madvise(memory, REGION_SIZE, MADV_NOHUGEPAGE));
	reach_all_over(memory);
}

TEST_CASE(huge_pages)
{
	reach_all_over(map_region(MAP_HUGETLB));
}
