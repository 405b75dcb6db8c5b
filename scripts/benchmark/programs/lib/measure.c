// SPDX-License-Identifier: GPL-2.0
#include "measure.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

size_t number_option(const char *name)
{
	return strtoull(case_option(name), NULL, 0);
}

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

uint64_t sum_of_lines(const char *path, const char *label)
{
	FILE *file = CHECK_PTR(fopen(path, "r"));
	bool found = false;
	uint64_t sum = 0;
	char line[256];

	while (fgets(line, sizeof(line), file)) {
		const char *text = line + strspn(line, " ");

		if (!strncmp(text, label, strlen(label))) {
			sum += strtoull(text + strlen(label), NULL, 10);
			found = true;
		}
	}
	fclose(file);
	if (!found)
		fail("%s has no line with \"%s\"", path, label);
	return sum;
}

void report(const char *name, double value)
{
	printf("%s=%f\n", name, value);
	fflush(stdout);
}
