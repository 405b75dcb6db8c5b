/* SPDX-License-Identifier: GPL-2.0 */
/* Options, the clock and the results of the benchmark's programs. */
#ifndef MEASURE_H
#define MEASURE_H

#include "check.h"

#define MICROSECOND 1000ull
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

size_t number_option(const char *name);
uint64_t now_ns(void);

/* The number after the label, on each line of the file that starts with it, summed. */
uint64_t sum_of_lines(const char *path, const char *label);

/* Prints a line of NAME=VALUE for the host. */
void report(const char *name, double value);

#endif /* MEASURE_H */
