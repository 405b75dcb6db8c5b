// SPDX-License-Identifier: GPL-2.0
#include "shortage.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

static __thread int countdown_fd;

void fail_allocation(unsigned int nth)
{
	if (!countdown_fd)
		countdown_fd = CHECK_SYS(open("/proc/thread-self/fail-nth", O_RDWR));
	CHECK_SYS(dprintf(countdown_fd, "%u", nth));
}

bool stop_failing(void)
{
	char remaining[16] = "";
	int error = errno;

	CHECK_SYS(pread(countdown_fd, remaining, sizeof(remaining) - 1, 0));
	CHECK_SYS(write(countdown_fd, "0", 1));
	errno = error;
	return remaining[0] == '0';
}

bool next_shortage(struct shortages *shortages)
{
	if (shortages->exhausted) {
		printf("%u of %u failed allocations were fatal to %s\n", shortages->refusals,
		       shortages->nth - 1, shortages->what);
		fflush(stdout);
		CHECK_GE(shortages->nth, 2);
		return false;
	}
	describe("failing allocation %u of %s", ++shortages->nth, shortages->what);
	fail_allocation(shortages->nth);
	return true;
}

bool has_succeeded(struct shortages *shortages, int error)
{
	shortages->exhausted = !stop_failing();
	if (error)
		CHECK_EQ(error, shortages->exhausted ? 0 : ENOMEM);
	shortages->refusals += !!error;
	return !error;
}
