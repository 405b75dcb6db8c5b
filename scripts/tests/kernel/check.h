/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Test cases of the kernel's verbs. "insmod check.ko CASE a=DEVICE a_gid=INDEX b=... b_gid=..."
 * runs one, and sets the parameter "passed".
 *
 * The first failed check ends the case and frees nothing, so the guest is of no more use.
 */
#ifndef CHECK_H
#define CHECK_H

#include <linux/delay.h>
#include <linux/moduleparam.h>
#include <rdma/ib_verbs.h>

extern const struct kernel_param_ops case_selector;

/* pytest finds cases by this macro at the start of a line. */
#define TEST_CASE(name)								\
	static void case_##name(void);						\
	module_param_cb(name, &case_selector, case_##name, 0);			\
	static void case_##name(void)

/* Says what the case is doing now. A failure prints the latest description. */
__printf(1, 2) void describe(const char *format, ...);

/* Only for the case's own thread, and only where it may sleep. */
void require(bool holds, const char *file, int line, const char *text, long long actual);

#define CHECK(condition) require(condition, __FILE__, __LINE__, #condition, 0)

#define CHECK_EQ(actual, expected) ({						\
	long long actual_ = (actual);						\
										\
	require(actual_ == (long long)(expected), __FILE__, __LINE__,		\
		#actual " == " #expected, actual_);				\
})

/* For calls that return NULL or an error pointer. Yields the result. */
#define CHECK_PTR(call) ({							\
	__auto_type pointer_ = (call);						\
										\
	require(!IS_ERR_OR_NULL(pointer_), __FILE__, __LINE__, #call, (long)pointer_); \
	pointer_;								\
})

/* The limit only tells a hang from a slow guest. */
#define WAIT_UNTIL(condition) ({						\
	unsigned long deadline_ = jiffies + 30 * HZ;				\
										\
	while (!(condition)) {							\
		require(time_before(jiffies, deadline_), __FILE__, __LINE__, #condition, 0); \
		usleep_range(100, 200);						\
	}									\
})

#define FOR_EACH(item, array) \
	for (typeof(&(array)[0]) item = (array); item < (array) + ARRAY_SIZE(array); item++)

#define PORT 1

struct host {
	char *name;
	int gid_index;
	struct ib_device *device;
	struct ib_pd *pd;
};

/* They may be the same device. */
extern struct host host_a, host_b;

#endif /* CHECK_H */
