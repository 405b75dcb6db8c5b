// SPDX-License-Identifier: GPL-2.0
/* A device has as many objects as it advertises, and no more. A guest has no room or no time for so many of the other kinds. */
#include "lib/objects.h"

/* The kernel's own clients have a few. */
#define KERNELS_SHARE 16

static void expect_maximum(void *(*create)(void), int maximum)
{
	int count = 0;

	while (create())
		CHECK_LE(++count, maximum);
	CHECK_EQ(errno, EBUSY);
	CHECK_GE(count, maximum - KERNELS_SHARE);
}

TEST_CASE(of_protection_domains)
{
	expect_maximum(create_small_pd, host_device_attr(host_a()).max_pd);
}

TEST_CASE(of_windows)
{
	expect_maximum(create_small_mw, host_device_attr(host_a()).max_mw);
}
