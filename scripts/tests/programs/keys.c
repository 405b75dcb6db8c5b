// SPDX-License-Identifier: GPL-2.0
/* A peer that knows some keys learns nothing about the next. */
#include <stdlib.h>

#include "lib/transfer.h"

#define KEYS 400
/* Six standard deviations. */
#define TOLERANCE 60

/* Each bit is set half the time, in the keys and in the step from each to the next. */
static void expect_unpredictable(uint32_t (*new_key)(void))
{
	int set[32] = { 0 }, stepped[32] = { 0 };
	uint32_t previous = new_key();

	for (int i = 0; i < KEYS; i++) {
		uint32_t key = new_key();

		for (int bit = 0; bit < 32; bit++) {
			set[bit] += key >> bit & 1;
			stepped[bit] += (key - previous) >> bit & 1;
		}
		previous = key;
	}
	for (int bit = 0; bit < 32; bit++) {
		describe("bit %d", bit);
		CHECK_LE(abs(set[bit] - KEYS / 2), TOLERANCE);
		CHECK_LE(abs(stepped[bit] - KEYS / 2), TOLERANCE);
	}
}

static uint32_t region_key(void)
{
	static uint64_t word;

	return CHECK_PTR(ibv_reg_mr(host_a()->pd, &word, sizeof(word), FULL_ACCESS))->rkey;
}

static uint32_t window_key(void)
{
	return CHECK_PTR(ibv_alloc_mw(host_a()->pd, IBV_MW_TYPE_2))->rkey;
}

TEST_CASE(of_regions)
{
	expect_unpredictable(region_key);
}

TEST_CASE(of_windows)
{
	expect_unpredictable(window_key);
}
