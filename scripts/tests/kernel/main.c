// SPDX-License-Identifier: GPL-2.0
#include <linux/kthread.h>
#include <linux/module.h>

#include "check.h"

struct host host_a, host_b;
module_param_named(a, host_a.name, charp, 0);
module_param_named(a_gid, host_a.gid_index, int, 0);
module_param_named(b, host_b.name, charp, 0);
module_param_named(b_gid, host_b.gid_index, int, 0);

static bool passed;
module_param(passed, bool, 0444);

static struct host *const hosts[] = { &host_a, &host_b };
static void (*selected_case)(void);
static char description[128];
static DECLARE_COMPLETION(ended);

static int select_case(const char *value, const struct kernel_param *parameter)
{
	selected_case = parameter->arg;
	return 0;
}

const struct kernel_param_ops case_selector = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = select_case,
};

void describe(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(description, sizeof(description), format, arguments);
	va_end(arguments);
}

void require(bool holds, const char *file, int line, const char *text, long long actual)
{
	if (holds)
		return;
	pr_err("%s:%d: failed: %s (got %lld), during: %s\n", file, line, text, actual, description);
	dump_stack();
	kthread_complete_and_exit(&ended, 0);
}

static int note_device(struct ib_device *device)
{
	FOR_EACH(host, hosts)
		if (!strcmp((*host)->name, dev_name(&device->dev)))
			(*host)->device = device;
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = note_device };

static int run_case(void *unused)
{
	CHECK_EQ(ib_register_client(&client), 0);
	FOR_EACH(host, hosts)
		(*host)->pd = CHECK_PTR(ib_alloc_pd(CHECK_PTR((*host)->device), 0));

	selected_case();

	FOR_EACH(host, hosts)
		ib_dealloc_pd((*host)->pd);
	ib_unregister_client(&client);
	passed = true;
	kthread_complete_and_exit(&ended, 0);
}

static int __init check_init(void)
{
	struct task_struct *thread;

	if (!selected_case || !host_a.name || !host_b.name)
		return -EINVAL;
	/* A thread of its own, which a failed check can end. */
	thread = kthread_run(run_case, NULL, KBUILD_MODNAME);
	if (IS_ERR(thread))
		return PTR_ERR(thread);
	wait_for_completion(&ended);
	return 0;
}
module_init(check_init);

static void __exit check_exit(void)
{
}
module_exit(check_exit);

MODULE_DESCRIPTION("Test cases of the kernel's RDMA verbs");
MODULE_LICENSE("GPL");
