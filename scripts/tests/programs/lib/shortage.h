/* SPDX-License-Identifier: GPL-2.0 */
/* Failing one allocation of the calling thread. It needs a kernel with fault injection. */
#ifndef SHORTAGE_H
#define SHORTAGE_H

#include <stdbool.h>

/* Counting from now, and only those that the kernel's filters pick. */
void fail_allocation(unsigned int nth);

/* Returns whether there were that many. It keeps errno. */
bool stop_failing(void);

/*
 * Evaluates "attempt", which gives zero or an error number, with its first allocation failing, then
 * its second, and so on until it needs no more. It may only fail with ENOMEM. The loop's
 * body follows each attempt that has succeeded, to undo it.
 */
#define EACH_SHORTAGE(attempt)							\
	for (struct shortages shortages_ = { .what = #attempt }; next_shortage(&shortages_);) \
		for (bool once_ = has_succeeded(&shortages_, attempt); once_; once_ = false)

struct shortages {
	const char *what;
	unsigned int nth;
	unsigned int refusals;
	bool exhausted;
};

bool next_shortage(struct shortages *shortages);
bool has_succeeded(struct shortages *shortages, int error);

#endif /* SHORTAGE_H */
