// SPDX-License-Identifier: GPL-2.0
/*
 * Counts the instructions of an operation, at both ends and in every context.
 *
 * For a guest with one CPU on which a nanosecond is an instruction. Nothing here spins, since that
 * would be counted.
 */
#include <stdio.h>

#include "lib/connection.h"
#include "lib/measure.h"

#define WARM_UP (40 * MILLISECOND)
#define MEASURED (300 * MILLISECOND)

/* As in perftest, which asks for the completion of only one small message in a hundred. */
#define DEPTH 128
#define SMALL (8 * KIB)
#define SMALL_PER_COMPLETION 100

static struct side a, b;
static struct connection connection;

/* The best of several tries, since some meet an interrupt. A turn is two instructions. */
static uint64_t time_loop(uint64_t turns)
{
	uint64_t best = UINT64_MAX;

	for (int try = 0; try < 20; try++) {
		uint64_t left = turns, began = now_ns(), elapsed;

		asm volatile("1: dec %0; jnz 1b" : "+r"(left) : : "cc");
		elapsed = now_ns() - began;
		if (elapsed < best)
			best = elapsed;
	}
	return best;
}

static void require_counting_clock(void)
{
	const uint64_t turns = 4000;
	double rate = (double)(time_loop(1 + turns) - time_loop(1)) / (2 * turns);

	if (rate < 0.998 || rate > 1.002)
		fail("the clock does not count instructions: each takes %.3f ns", rate);
}

/* An idle guest's clock jumps to its next timer, with no instruction run. In steps of 10 ms. */
static uint64_t idle_ns(void)
{
	FILE *file = CHECK_PTR(fopen("/proc/uptime", "r"));
	double seconds;

	CHECK_EQ(fscanf(file, "%*f %lf", &seconds), 1);
	fclose(file);
	return seconds * SECOND;
}

/* "run" works for at least the given time, leaves nothing in flight and returns how much it did. */
static void count(uint64_t (*run)(uint64_t until))
{
	uint64_t idle, began, ended, operations;

	a = side_open(host_a(), number_option("size"), DEPTH, 1);
	b = side_open(host_b(), number_option("size"), DEPTH, 1);
	connection = connection_open(&a, &b);
	run(now_ns() + WARM_UP);
	require_counting_clock();

	idle = idle_ns();
	began = now_ns();
	operations = run(began + MEASURED);
	ended = now_ns();
	idle = idle_ns() - idle;

	report("instructions", (double)(ended - began - idle) / operations);
	report("idle", idle);
	report("operations", operations);
	report("began", began);
	report("ended", ended);
}

static uint64_t stream(enum ibv_wr_opcode opcode, uint64_t until)
{
	unsigned int batch = a.mr->length <= SMALL ? SMALL_PER_COMPLETION : 1;
	uint64_t posted = 0, completed = 0;

	while (posted % batch || now_ns() < until) {
		if (posted - completed == DEPTH)
			completed = next_completion(&a).wr_id;
		posted++;
		post_message(connection.a, &a, &b, opcode, posted, posted % batch == 0);
	}
	while (completed < posted)
		completed = next_completion(&a).wr_id;
	return completed;
}

static uint64_t stream_writes(uint64_t until)
{
	return stream(IBV_WR_RDMA_WRITE, until);
}

static uint64_t stream_reads(uint64_t until)
{
	return stream(IBV_WR_RDMA_READ, until);
}

static uint64_t exchange_sends(uint64_t until)
{
	uint64_t trips;

	for (trips = 0; now_ns() < until; trips++) {
		post_buffer(connection.a, &a);
		post_buffer(connection.b, &b);
		post_message(connection.a, &a, &b, IBV_WR_SEND, 0, true);
		CHECK_EQ(next_completion(&b).opcode, IBV_WC_RECV);
		post_message(connection.b, &b, &a, IBV_WR_SEND, 0, true);
		/* A's SEND and its receive, in either order, and B's SEND. */
		next_completion(&a);
		next_completion(&a);
		next_completion(&b);
	}
	return trips;
}

TEST_CASE(write)
{
	count(stream_writes);
}

TEST_CASE(read)
{
	count(stream_reads);
}

TEST_CASE(round_trip)
{
	count(exchange_sends);
}
