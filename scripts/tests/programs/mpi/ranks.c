// SPDX-License-Identifier: GPL-2.0
/*
 * An MPI program that checks every word it receives: mpi-ranks PART...
 *
 * Rank 0 prints a line for each part that has passed on all ranks, with the least number of bytes
 * that must have crossed, each way, between the lower half of the ranks and the upper half.
 */
#include <inttypes.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define WORD MPI_UINT32_T

/* In words: inline, copied, zero-copy and rendezvous messages. Most end inside a packet. */
static const int lengths[] = { 1, 15, 257, 2049, 16385, 262145 };
enum { LONGEST = 262145, LONGEST_COLLECTIVE = 16385, BURST = 300, INCREMENTS = 10 };

static int rank, ranks;
static const char *part;

static void require_equal(const char *what, int index, uint64_t found, uint64_t wanted)
{
	if (found == wanted)
		return;
	fprintf(stderr, "rank %d, %s, %s: [%d] is %#" PRIx64 ", not %#" PRIx64 "\n", rank, part, what,
		index, found, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* No two messages of a part are alike, so stale or misplaced data cannot pass. */
static uint32_t word(int from, int to, int message, int index)
{
	return (((uint32_t)message * ranks + from) * ranks + to + 1) * 0x9e3779b1u +
	       (uint32_t)index * 0x85ebca6bu;
}

static void fill(uint32_t *words, int length, int from, int to, int message)
{
	for (int i = 0; i < length; i++)
		words[i] = word(from, to, message, i);
}

static void verify(const char *what, const uint32_t *words, int length, int from, int to,
		   int message)
{
	for (int i = 0; i < length; i++)
		require_equal(what, i, words[i], word(from, to, message, i));
}

static uint32_t *allocate(size_t length)
{
	uint32_t *words = calloc(length, sizeof(*words));

	if (!words) {
		perror("calloc");
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return words;
}

/* The bytes that cross one way when every rank gives `length` words to every other. */
static size_t crossing(int length)
{
	return (size_t)(ranks / 2) * (ranks - ranks / 2) * length * sizeof(uint32_t);
}

static size_t point_to_point(void)
{
	uint32_t *out = allocate(LONGEST), *in = allocate(LONGEST);
	MPI_Request sends[BURST];
	size_t bytes = 0;

	for (int distance = 1; distance < ranks; distance++) {
		int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;

		for (size_t n = 0; n < COUNT(lengths); n++) {
			fill(out, lengths[n], rank, to, n);
			MPI_Sendrecv(out, lengths[n], WORD, to, n, in, lengths[n], WORD, from, n,
				     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			verify("sendrecv", in, lengths[n], from, rank, n);
		}

		/* More than a send queue holds, under one tag, so that they must keep their order. */
		fill(out, BURST, rank, to, BURST);
		for (int i = 0; i < BURST; i++)
			MPI_Isend(&out[i], 1, WORD, to, BURST, MPI_COMM_WORLD, &sends[i]);
		for (int i = 0; i < BURST; i++)
			MPI_Recv(&in[i], 1, WORD, from, BURST, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Waitall(BURST, sends, MPI_STATUSES_IGNORE);
		verify("burst", in, BURST, from, rank, BURST);
	}
	for (size_t n = 0; n < COUNT(lengths); n++)
		bytes += crossing(lengths[n]);
	free(out);
	free(in);
	return bytes;
}

static void broadcast(uint32_t *words, int length, int message)
{
	int root = message % ranks;

	if (rank == root)
		fill(words, length, root, root, message);
	MPI_Bcast(words, length, WORD, root, MPI_COMM_WORLD);
	verify("bcast", words, length, root, root, message);
}

static void sum(uint32_t *out, uint32_t *in, int length, int message)
{
	fill(out, length, rank, rank, message);
	MPI_Allreduce(out, in, length, WORD, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < length; i++) {
		uint32_t total = 0;

		for (int from = 0; from < ranks; from++)
			total += word(from, from, message, i);
		require_equal("allreduce", i, in[i], total);
	}
}

static void gather(uint32_t *out, uint32_t *in, int length, int message)
{
	fill(out, length, rank, rank, message);
	MPI_Allgather(out, length, WORD, in, length, WORD, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		verify("allgather", in + from * length, length, from, from, message);
}

static void transpose(uint32_t *out, uint32_t *in, int length, int message)
{
	for (int to = 0; to < ranks; to++)
		fill(out + to * length, length, rank, to, message);
	MPI_Alltoall(out, length, WORD, in, length, WORD, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		verify("alltoall", in + from * length, length, from, rank, message);
}

static size_t collectives(void)
{
	uint32_t *out = allocate((size_t)ranks * LONGEST_COLLECTIVE);
	uint32_t *in = allocate((size_t)ranks * LONGEST_COLLECTIVE);
	size_t bytes = 0;
	int message = 0;

	for (size_t n = 0; lengths[n] <= LONGEST_COLLECTIVE; n++) {
		sum(out, in, lengths[n], message++);
		gather(out, in, lengths[n], message++);
		transpose(out, in, lengths[n], message++);
		broadcast(in, lengths[n], message++);
		broadcast(in, lengths[n], message++);
		/* What the others move depends on the algorithm. */
		bytes += crossing(lengths[n]);
	}
	free(out);
	free(in);
	return bytes;
}

/* Each rank writes to the one opposite, and then reads that back. */
static size_t put_and_get(void)
{
	uint32_t *exposed = allocate(LONGEST), *local = allocate(LONGEST);
	int to = (rank + ranks / 2) % ranks, from = (rank + ranks - ranks / 2) % ranks;
	size_t bytes = 0;
	MPI_Win window;

	MPI_Win_create(exposed, LONGEST * sizeof(*exposed), sizeof(*exposed), MPI_INFO_NULL,
		       MPI_COMM_WORLD, &window);
	for (size_t n = 0; n < COUNT(lengths); n++) {
		int length = lengths[n], offset = LONGEST - length;

		fill(local, length, rank, to, n);
		MPI_Win_fence(0, window);
		MPI_Put(local, length, WORD, to, offset, length, WORD, window);
		MPI_Win_fence(0, window);
		verify("put", exposed + offset, length, from, rank, n);

		memset(local, 0, length * sizeof(*local));
		MPI_Get(local, length, WORD, to, offset, length, WORD, window);
		MPI_Win_fence(0, window);
		verify("get", local, length, rank, to, n);
		bytes += 2 * (size_t)(ranks / 2) * length * sizeof(*local);
	}
	MPI_Win_free(&window);
	free(exposed);
	free(local);
	return bytes;
}

static void increment_by_swapping(MPI_Aint offset, MPI_Win window)
{
	uint64_t found = 0, expected, next;

	do {
		expected = found;
		next = expected + 1;
		MPI_Compare_and_swap(&next, &expected, &found, MPI_UINT64_T, 0, offset, window);
		MPI_Win_flush(0, window);
	} while (found != expected);
}

/* All ranks race to count up two numbers of rank 0. */
static void atomics(void)
{
	enum { ADDED, SWAPPED };
	const uint64_t one = 1, total = ranks * INCREMENTS;
	uint64_t counters[2] = { 0 }, ticket, tickets = 0, all_tickets;
	MPI_Win window;

	MPI_Win_create(counters, sizeof(counters), sizeof(counters[0]), MPI_INFO_NULL,
		       MPI_COMM_WORLD, &window);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, 0, ADDED, MPI_SUM, window);
		MPI_Win_flush(0, window);
		tickets += ticket;
		increment_by_swapping(SWAPPED, window);
	}
	MPI_Win_unlock(0, window);
	MPI_Allreduce(&tickets, &all_tickets, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	MPI_Win_free(&window);

	require_equal("sum of the fetched values", 0, all_tickets, total * (total - 1) / 2);
	if (rank == 0) {
		require_equal("fetch-add", ADDED, counters[ADDED], total);
		require_equal("compare-and-swap", SWAPPED, counters[SWAPPED], total);
	}
}

static size_t one_sided(void)
{
	atomics();
	return put_and_get();
}

static size_t run_part(void)
{
	if (!strcmp(part, "point-to-point"))
		return point_to_point();
	if (!strcmp(part, "collectives"))
		return collectives();
	if (!strcmp(part, "one-sided"))
		return one_sided();
	fprintf(stderr, "there is no part called %s\n", part);
	MPI_Abort(MPI_COMM_WORLD, 2);
	return 0;
}

/* MPI's default error handler aborts, so no call's result is checked. */
int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 1; i < argc; i++) {
		size_t bytes;

		part = argv[i];
		bytes = run_part();
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank == 0) {
			printf("%s passed on %d ranks: %zu bytes\n", part, ranks, bytes);
			fflush(stdout);
		}
	}
	MPI_Finalize();
	return 0;
}
