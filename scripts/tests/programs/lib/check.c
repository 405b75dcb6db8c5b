// SPDX-License-Identifier: GPL-2.0
#include "check.h"

#include <execinfo.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define POLLS_BEFORE_SLEEPING 200

static struct test_case {
	const char *name;
	void (*run)(void);
} cases[64];
static size_t case_count;
static char **options;
static unsigned int patience_ms = HANG_TIMEOUT_MS;
static __thread char description[256];

void register_case(const char *name, void (*run)(void))
{
	CHECK(case_count < ARRAY_SIZE(cases));
	cases[case_count++] = (struct test_case){ name, run };
}

const char *case_option(const char *name)
{
	size_t length = strlen(name);

	for (char **option = options; *option; option++)
		if (!strncmp(*option, name, length) && (*option)[length] == '=')
			return *option + length + 1;
	fail("this case needs the option %s=VALUE", name);
}

void describe(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(description, sizeof(description), format, arguments);
	va_end(arguments);
}

/* Most checks are in shared code, so the line that failed says little without its callers. */
static void print_stack(void)
{
	void *frames[16];
	int depth = backtrace(frames, ARRAY_SIZE(frames));
	char command[96];
	FILE *resolver;

	snprintf(command, sizeof(command), "addr2line -fips -e /proc/%d/exe | grep -v '^?' >&2",
		 getpid());
	resolver = popen(command, "w");
	if (!resolver)
		return;
	/* A return address is one past its call. */
	for (int i = 1; i < depth; i++)
		fprintf(resolver, "%p\n", (char *)frames[i] - 1);
	pclose(resolver);
}

void fail_with(enum exit_status status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	if (*description)
		fprintf(stderr, "during: %s\n", description);
	print_stack();
	_exit(status);
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void set_patience(unsigned int milliseconds)
{
	patience_ms = milliseconds;
}

void keep_waiting(struct patience *patience, const char *awaited)
{
	if (++patience->polls < POLLS_BEFORE_SLEEPING)
		return;
	if (!patience->deadline_ms)
		patience->deadline_ms = now_ms() + patience_ms;
	if (now_ms() > patience->deadline_ms)
		fail_with(HANG, "timed out waiting for: %s", awaited);
	usleep(200);
}

void move_to_cpu(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	CHECK_SYS(sched_setaffinity(0, sizeof(set), &set));
}

void stay_on_this_cpu(void)
{
	move_to_cpu(CHECK_SYS(sched_getcpu()));
}

void sleep_ms(unsigned int milliseconds)
{
	usleep(milliseconds * 1000);
}

bool readable_within(int fd, int milliseconds)
{
	struct pollfd request = { .fd = fd, .events = POLLIN };

	CHECK_SYS(poll(&request, 1, milliseconds));
	return request.revents & POLLIN;
}

int main(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < case_count; i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			options = argv + 2;
			cases[i].run();
			return EXIT_SUCCESS;
		}
	}

	fprintf(stderr, "usage: %s CASE [OPTION=VALUE]...\ncases:\n", argv[0]);
	for (size_t i = 0; i < case_count; i++)
		fprintf(stderr, "  %s\n", cases[i].name);
	return USAGE;
}
