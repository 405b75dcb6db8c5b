// SPDX-License-Identifier: GPL-2.0
#include "random.h"

#include <string.h>

static __thread uint64_t state;

void random_seed(uint64_t seed)
{
	state = seed;
}

/* SplitMix64 */
uint64_t random_u64(void)
{
	uint64_t value = state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

uint32_t random_below(uint32_t limit)
{
	return random_u64() % limit;
}

void random_fill(void *bytes, size_t length)
{
	uint8_t *next = bytes;

	for (; length >= sizeof(uint64_t); length -= sizeof(uint64_t)) {
		uint64_t value = random_u64();

		next = mempcpy(next, &value, sizeof(value));
	}
	while (length--)
		*next++ = random_u64();
}
