// SPDX-License-Identifier: GPL-2.0
/* FLUSH to persistence, on the device DAX file that the option "dax" names. */
#include <fcntl.h>
#include <sys/mman.h>

#include "lib/placement.h"
#include "lib/refusal.h"
#include "lib/transfer.h"

#define SIZE (4 * PAGE)
#define FLUSHES (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)

static int open_dax(void)
{
	return CHECK_SYS(open(case_option("dax"), O_RDWR));
}

static struct pair open_flushing_pair(void)
{
	return pair_open(OPTIONS(.extended = true, .access = REMOTE_ACCESS | FLUSHES));
}

static void write_and_flush(unsigned int access)
{
	struct buffer *region = BUFFER(host_b(), SIZE, .fd = open_dax(), .page_offset = 100,
				       .access = access);
	struct pair pair = open_flushing_pair();

	check_write_and_flush(pair, region, SIZE, IBV_FLUSH_PERSISTENT);

	describe("past the end");
	post_flush(pair.requester, SPAN(region, 1, SIZE), IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	expect_access_refusal(pair);
}

TEST_CASE(pinned_region)
{
	write_and_flush(FULL_ACCESS | FLUSHES);
}

TEST_CASE(on_demand_region)
{
	write_and_flush(FULL_ACCESS | FLUSHES | IBV_ACCESS_ON_DEMAND);
}

TEST_CASE(right_is_needed)
{
	struct buffer *region = BUFFER(host_b(), SIZE, .fd = open_dax(),
				       .access = FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL);
	struct pair pair = open_flushing_pair();

	post_flush(pair.requester, SPAN(region, 0, 8), IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	expect_access_refusal(pair);
}

TEST_CASE(every_page_must_be_persistent)
{
	uint8_t *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const unsigned int access = FULL_ACCESS | FLUSHES;

	CHECK(mmap(memory, SIZE - PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, open_dax(),
		   0) == memory);
	CHECK_PTR(ibv_reg_mr(host_b()->pd, memory, SIZE - PAGE, access));
	CHECK_ERRNO(!ibv_reg_mr(host_b()->pd, memory, SIZE - PAGE + 1, access), EINVAL);
}
