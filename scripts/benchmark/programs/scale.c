// SPDX-License-Identifier: GPL-2.0
/* The time to make, use and destroy "count" objects, which all exist at once. */
#include <stdlib.h>

#include "lib/connection.h"
#include "lib/measure.h"

#define MESSAGE_SIZE 64

static struct side a, b;

static void write_through(struct ibv_qp *qp, const struct side *to)
{
	static uint64_t serial;

	*(uint64_t *)a.mr->addr = ++serial;
	post_message(qp, &a, to, IBV_WR_RDMA_WRITE, 0, true);
	next_completion(&a);
	CHECK_EQ(*(uint64_t *)to->mr->addr, serial);
}

static void cycle_qps(size_t count)
{
	struct connection *connections = CHECK_PTR(calloc(count / 2, sizeof(*connections)));

	for (size_t i = 0; i < count / 2; i++)
		connections[i] = connection_open(&a, &b);
	for (size_t i = 0; i < count / 2; i++)
		write_through(connections[i].a, &b);
	for (size_t i = 0; i < count / 2; i++) {
		CHECK_EQ(ibv_destroy_qp(connections[i].a), 0);
		CHECK_EQ(ibv_destroy_qp(connections[i].b), 0);
	}
}

static void cycle_regions(size_t count)
{
	struct ibv_mr **regions = CHECK_PTR(calloc(count, sizeof(*regions)));
	char *memory = CHECK_PTR(calloc(count, MESSAGE_SIZE));
	struct ibv_qp *qp = connection_open(&a, &b).a;

	for (size_t i = 0; i < count; i++)
		regions[i] = CHECK_PTR(ibv_reg_mr(b.host->pd, memory + i * MESSAGE_SIZE, MESSAGE_SIZE,
						  FULL_ACCESS));
	for (size_t i = 0; i < count; i++)
		write_through(qp, &(struct side){ .mr = regions[i] });
	for (size_t i = 0; i < count; i++)
		CHECK_EQ(ibv_dereg_mr(regions[i]), 0);
}

static double microseconds_each(void (*cycle)(size_t count), size_t count)
{
	uint64_t began = now_ns();

	cycle(count);
	return (double)(now_ns() - began) / MICROSECOND / count;
}

static void open_sides(void)
{
	a = side_open(host_a(), MESSAGE_SIZE, 1, 1);
	b = side_open(host_b(), MESSAGE_SIZE, 1, 1);
}

static void compare_with_a_tenth(void (*cycle)(size_t count))
{
	size_t count = number_option("count");
	double few, many;

	open_sides();
	/* A slow first use would flatter the growth. */
	cycle(count / 100);
	few = microseconds_each(cycle, count / 10);
	many = microseconds_each(cycle, count);
	report("microseconds", many);
	report("growth", many / few);
}

TEST_CASE(qps)
{
	compare_with_a_tenth(cycle_qps);
}

TEST_CASE(regions)
{
	compare_with_a_tenth(cycle_regions);
}

/* Shows that a link works. */
TEST_CASE(one_write)
{
	open_sides();
	cycle_qps(2);
}
