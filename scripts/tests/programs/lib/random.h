/* SPDX-License-Identifier: GPL-2.0 */
/* A repeatable stream of pseudo-random numbers. Each thread has its own. */
#ifndef RANDOM_H
#define RANDOM_H

#include <stddef.h>
#include <stdint.h>

void random_seed(uint64_t seed);
uint64_t random_u64(void);
uint32_t random_below(uint32_t limit);
void random_fill(void *bytes, size_t length);

#endif /* RANDOM_H */
