/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Named test cases and their assertions.
 *
 * A program runs one case a process, as "check-NAME CASE [OPTION=VALUE]...", and the first failed
 * check ends it. So cases free only what they would otherwise run out of.
 */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define FOR_EACH(item, array) \
	for (typeof(&(array)[0]) item = (array); item < (array) + ARRAY_SIZE(array); item++)

#define KIB 1024
#define MIB (1024 * KIB)

/* The user ID for giving up privileges. */
#define NOBODY 65534

/* The pytest files find cases by this macro at the start of a line. */
#define TEST_CASE(name)								\
	static void case_##name(void);						\
	static void __attribute__((constructor)) register_##name(void)		\
	{									\
		register_case(#name, case_##name);				\
	}									\
	static void case_##name(void)

void register_case(const char *name, void (*run)(void));

/* The value of NAME=VALUE on the command line, which must be there. */
const char *case_option(const char *name);

/* Says what the case is doing now. A failure prints the latest description. */
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Whoever removes a program's device expects the first, but never the others. */
enum exit_status { FAILED_CHECK = 1, USAGE, WRONG_BYTE, HANG };

_Noreturn void fail_with(enum exit_status status, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
#define fail(...) fail_with(FAILED_CHECK, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : fail("not true: %s", #condition))

#define CHECK_COMPARE(actual, relation, expected) ({				\
	long long actual_ = (actual), expected_ = (expected);			\
										\
	if (!(actual_ relation expected_))					\
		fail("%s is %lld (%#llx), expected %s %s, which is %lld (%#llx)", \
		     #actual, actual_, actual_, #relation, #expected, expected_, expected_); \
})
#define CHECK_EQ(actual, expected) CHECK_COMPARE(actual, ==, expected)
#define CHECK_GE(actual, least) CHECK_COMPARE(actual, >=, least)
#define CHECK_LE(actual, most) CHECK_COMPARE(actual, <=, most)

/* For calls that return a negative number and set errno. Yields the result. */
#define CHECK_SYS(call) ({							\
	typeof(call) result_ = (call);						\
										\
	if (result_ < 0)							\
		fail("%s: %m", #call);						\
	result_;								\
})

/* For calls that return NULL and set errno. Yields the result. */
#define CHECK_PTR(call) ({							\
	typeof(call) pointer_ = (call);						\
										\
	if (!pointer_)								\
		fail("%s: %m", #call);						\
	pointer_;								\
})

/* For calls that must fail: "failed" is true if they did, and errno says why. */
#define CHECK_ERRNO(failed, expected) ({					\
	if (!(failed))								\
		fail("not true: %s", #failed);					\
	CHECK_EQ(errno, expected);						\
})

/* Polls until the condition holds. The limit only tells a hang from a slow guest. */
#define WAIT_UNTIL(condition) ({						\
	struct patience patience_ = { 0 };					\
										\
	while (!(condition))							\
		keep_waiting(&patience_, #condition);				\
})

#define HANG_TIMEOUT_MS 30000
/* How long to watch for something that must not happen. */
#define QUIET_MS 100

struct patience {
	unsigned int polls;
	uint64_t deadline_ms;
};

/* For WAIT_UNTIL(), instead of HANG_TIMEOUT_MS. */
void set_patience(unsigned int milliseconds);
void keep_waiting(struct patience *patience, const char *awaited);
uint64_t now_ms(void);
void sleep_ms(unsigned int milliseconds);
bool readable_within(int fd, int milliseconds);

void move_to_cpu(int cpu);
/* A veth has a queue for each CPU, so an RC sender that moves can overtake its own packets. */
void stay_on_this_cpu(void);

#endif /* CHECK_H */
