// SPDX-License-Identifier: GPL-2.0
/* The memory placement extensions, FLUSH and ATOMIC WRITE, which only extended QPs can post. */
#include "lib/placement.h"
#include "lib/random.h"
#include "lib/refusal.h"
#include "lib/transfer.h"

#define REGION_SIZE (2 * PAGE)
#define FLUSHABLE (FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL)

static struct pair open_extended_pair(void)
{
	return pair_open(OPTIONS(.extended = true,
				 .access = REMOTE_ACCESS | IBV_ACCESS_FLUSH_GLOBAL));
}

static void expect_success(struct pair pair, enum ibv_wc_opcode opcode)
{
	CHECK_EQ(expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS).opcode, opcode);
}

TEST_CASE(flush_completes_after_earlier_writes)
{
	struct buffer *region = BUFFER(host_b(), REGION_SIZE, .access = FLUSHABLE);

	check_write_and_flush(open_extended_pair(), region, REGION_SIZE, IBV_FLUSH_GLOBAL);
}

ISOLATED_CASE(flush_needs_the_right_to_its_type)
{
	struct buffer *plain = BUFFER(host_b(), REGION_SIZE);
	struct buffer *flushable = BUFFER(host_b(), REGION_SIZE, .access = FLUSHABLE);
	struct pair pair = open_extended_pair();

	post_flush(pair.requester, SPAN(plain, 0, 8), IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
	expect_access_refusal(pair);

	describe("the whole region");
	pair_reconnect(pair);
	post_flush(pair.requester, SPAN(plain, 0, 0), IBV_FLUSH_GLOBAL, IBV_FLUSH_MR);
	expect_access_refusal(pair);

	describe("to persistence");
	pair = pair_open(OPTIONS(.extended = true,
				 .access = IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT));
	post_flush(pair.requester, SPAN(flushable, 0, 8), IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	expect_access_refusal(pair);
}

ISOLATED_CASE(flush_must_stay_inside_the_region)
{
	struct buffer *region = BUFFER(host_b(), REGION_SIZE, .access = FLUSHABLE);
	struct pair pair = open_extended_pair();

	post_flush(pair.requester, SPAN(region, 1, REGION_SIZE), IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
	expect_access_refusal(pair);
}

TEST_CASE(ordinary_memory_is_not_persistent)
{
	const unsigned int access = FULL_ACCESS | IBV_ACCESS_FLUSH_PERSISTENT;
	static uint8_t memory[REGION_SIZE];

	CHECK_ERRNO(!ibv_reg_mr(host_b()->pd, memory, sizeof(memory), access), EINVAL);
}

TEST_CASE(atomic_write_stores_eight_bytes)
{
	static const ptrdiff_t offsets[] = { 0, PAGE - 8, PAGE, REGION_SIZE - 8 };
	struct buffer *region = BUFFER(host_b(), REGION_SIZE,
				       .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct pair pair = open_extended_pair();

	FOR_EACH(offset, offsets) {
		uint64_t value = random_u64();

		describe("offset %td", *offset);
		post_atomic_write(pair.requester, SPAN(region, *offset, 8), value);
		expect_success(pair, IBV_WC_ATOMIC_WRITE);
		model_store(SPAN(region, *offset, 8), &value, sizeof(value));
		buffer_verify(region);
	}
	expect_working(pair);
}

ISOLATED_CASE(atomic_write_needs_the_right_to_write)
{
	struct buffer *region = BUFFER(host_b(), REGION_SIZE,
				       .access = FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE);
	struct pair pair = open_extended_pair();

	post_atomic_write(pair.requester, SPAN(region, 0, 8), 1);
	expect_access_refusal(pair);
	buffer_verify(region);
}

ISOLATED_CASE(atomic_write_must_stay_inside_the_region)
{
	struct buffer *region = BUFFER(host_b(), 15);
	struct pair pair = open_extended_pair();

	post_atomic_write(pair.requester, SPAN(region, 8, 8), 1);
	expect_access_refusal(pair);
	buffer_verify(region);
}

ISOLATED_CASE(atomic_write_must_be_aligned)
{
	struct pair pair = open_extended_pair();

	post_atomic_write(pair.requester, SPAN(pair.responder->buffer, 4, 8), 1);
	expect_invalid_request_refusal(pair);
}
