// SPDX-License-Identifier: GPL-2.0
/* Times the kernel's own copy and CRC when it is loaded, and leaves MiB/s in its parameters. */
#include <linux/crc32.h>
#include <linux/ktime.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#define MESSAGE SZ_64K
#define MEASURED (NSEC_PER_SEC / 2)

static unsigned long copy, crc_1k;
module_param(copy, ulong, 0444);
module_param(crc_1k, ulong, 0444);

static void copy_piece(u8 *to, const u8 *from, size_t length)
{
	memcpy(to, from, length);
}

static void sum_piece(u8 *to, const u8 *from, size_t length)
{
	*(u32 *)to = crc32_le(~0, from, length);
}

static unsigned long rate(void (*pass)(u8 *, const u8 *, size_t), u8 *buffer, size_t piece)
{
	u64 began = ktime_get_ns(), elapsed, bytes = 0;

	do {
		for (size_t at = 0; at < MESSAGE; at += piece)
			pass(buffer + MESSAGE + at, buffer + at, piece);
		bytes += MESSAGE;
		cond_resched();
		elapsed = ktime_get_ns() - began;
	} while (elapsed < MEASURED);
	return bytes / SZ_1K * NSEC_PER_SEC / elapsed / SZ_1K;
}

static int __init bench_limits_init(void)
{
	u8 *buffer = kzalloc(2 * MESSAGE, GFP_KERNEL);

	if (!buffer)
		return -ENOMEM;
	copy = rate(copy_piece, buffer, PAGE_SIZE);
	crc_1k = rate(sum_piece, buffer, SZ_1K);
	kfree(buffer);
	return 0;
}

static void __exit bench_limits_exit(void)
{
}

module_init(bench_limits_init);
module_exit(bench_limits_exit);
MODULE_DESCRIPTION("The speed of memcpy and crc32_le, for softib's benchmark");
MODULE_LICENSE("GPL");
