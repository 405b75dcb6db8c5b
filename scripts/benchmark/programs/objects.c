// SPDX-License-Identifier: GPL-2.0
/* What queue pairs and regions cost: the time to make them, and the kernel's memory for them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/connection.h"
#include "lib/measure.h"

#define SIZE (64 * KIB)
#define DEPTH 128
#define IDLE_CONNECTIONS 500

#define PFN_MASK ((1ull << 55) - 1)
/* A page of scatterlist entries, less the one that chains to the next page. */
#define RUNS_PER_PAGE (PAGE / 32 - 1)

static struct side a, b;

static void open_sides(unsigned int qps)
{
	a = side_open(host_a(), SIZE, DEPTH, qps);
	b = side_open(host_b(), SIZE, DEPTH, qps);
}

static void time_cycles(void (*cycle)(void))
{
	uint64_t began, now, cycles = 0;

	cycle();
	began = now_ns();
	do {
		cycle();
		cycles++;
	} while ((now = now_ns()) < began + SECOND);
	report("microseconds", (double)(now - began) / MICROSECOND / cycles);
}

static struct connection established;

static void cycle_qp(void)
{
	struct ibv_qp *qp = side_create_qp(&a);

	side_connect_qp(&a, qp, &b, established.b->qp_num);
	CHECK_EQ(ibv_destroy_qp(qp), 0);
}

TEST_CASE(qp_cycle)
{
	open_sides(1);
	established = connection_open(&a, &b);
	time_cycles(cycle_qp);
}

static void cycle_region(void)
{
	CHECK_EQ(ibv_dereg_mr(CHECK_PTR(ibv_reg_mr(a.host->pd, a.mr->addr, SIZE, FULL_ACCESS))), 0);
}

TEST_CASE(region_cycle)
{
	open_sides(1);
	time_cycles(cycle_region);
}

static void set_control(const char *path)
{
	int fd = CHECK_SYS(open(path, O_WRONLY));

	CHECK_SYS(write(fd, "1", 1));
	close(fd);
}

/* All that is neither free nor a page of a process or a file, whichever allocator gave it. */
static int64_t kernel_bytes(void)
{
	const char *meminfo = "/proc/meminfo";
	int64_t kib;

	set_control("/proc/sys/vm/stat_refresh");
	kib = sum_of_lines(meminfo, "MemTotal:") - sum_of_lines(meminfo, "MemFree:") -
	      sum_of_lines(meminfo, "AnonPages:") - sum_of_lines(meminfo, "Cached:");
	/* MemFree leaves out the free pages on the CPUs' own lists. */
	return kib * KIB - sum_of_lines("/proc/zoneinfo", "count:") * PAGE;
}

/* What earlier programs held is freed in the background, and would be taken off the result. */
static int64_t settled_kernel_bytes(void)
{
	int64_t before, after = kernel_bytes();

	do {
		before = after;
		sleep_ms(400);
		after = kernel_bytes();
	} while (llabs(after - before) > 64 * KIB);
	return after;
}

/* Each has carried a message, so that what a driver allocates late is counted too. */
static void open_idle_connections(void)
{
	for (int i = 0; i < IDLE_CONNECTIONS; i++) {
		struct ibv_mr first_page = *a.mr;
		struct side from = a;

		first_page.length = PAGE;
		from.mr = &first_page;
		post_message(connection_open(&a, &b).a, &from, &b, IBV_WR_RDMA_WRITE, 0, true);
		next_completion(&a);
	}
}

/* The rings are what the provider has mapped from its device. */
static int64_t ring_bytes(void)
{
	FILE *maps = CHECK_PTR(fopen("/proc/self/maps", "r"));
	unsigned long start, end;
	int64_t bytes = 0;
	char line[512];

	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "/uverbs") && sscanf(line, "%lx-%lx", &start, &end) == 2)
			bytes += end - start;
	fclose(maps);
	return bytes;
}

TEST_CASE(idle_qps)
{
	int64_t all, rings;

	open_sides(1);
	all = -settled_kernel_bytes();
	rings = -ring_bytes();
	open_idle_connections();
	all += settled_kernel_bytes();
	rings += ring_bytes();
	report("beyond_rings", (double)(all - rings) / KIB / (2 * IDLE_CONNECTIONS));
	report("kib", (double)all / KIB / (2 * IDLE_CONNECTIONS));
	/* The host now watches the idle device. */
	pause();
}

/* ib_umem keeps a scatterlist entry for each run of physically adjacent pages. */
static int64_t umem_bytes(const char *region, size_t size)
{
	size_t pages = size / PAGE, runs = 1;
	ssize_t length = pages * sizeof(uint64_t);
	uint64_t *map = CHECK_PTR(malloc(length));
	int fd = CHECK_SYS(open("/proc/self/pagemap", O_RDONLY));

	CHECK_EQ(pread(fd, map, length, (uintptr_t)region / PAGE * sizeof(*map)), length);
	for (size_t i = 1; i < pages; i++)
		runs += (map[i] & PFN_MASK) != (map[i - 1] & PFN_MASK) + 1;
	close(fd);
	free(map);
	return (runs + RUNS_PER_PAGE - 1) / RUNS_PER_PAGE * PAGE;
}

/* The time to register all of the memory, as that many regions in turn. */
static uint64_t time_registering(char *memory, size_t size, int parts)
{
	size_t part = size / parts;
	uint64_t total = 0;

	for (int i = 0; i < parts; i++) {
		uint64_t began = now_ns();
		struct ibv_mr *mr = ibv_reg_mr(host_a()->pd, memory + i * part, part, FULL_ACCESS);

		total += now_ns() - began;
		CHECK_EQ(ibv_dereg_mr(CHECK_PTR(mr)), 0);
	}
	return total;
}

TEST_CASE(large_region)
{
	const int repeats = 3;
	size_t size = number_option("size");
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_pd *pd = host_a()->pd;
	uint64_t whole = 0, tenths = 0;
	int64_t umem, before;
	struct ibv_mr *mr;

	CHECK(memory != MAP_FAILED);
	/* Small pages are the dearer case. */
	CHECK_SYS(madvise(memory, size, MADV_NOHUGEPAGE));
	CHECK_SYS(madvise(memory, size, MADV_POPULATE_WRITE));
	umem = umem_bytes(memory, size);

	before = settled_kernel_bytes();
	mr = ibv_reg_mr(pd, memory, size, FULL_ACCESS);
	if (!mr)
		fail("cannot register %zu MiB: %m", size / MIB);
	report("bytes_a_page", (double)(settled_kernel_bytes() - before - umem) / (size / PAGE));
	report("umem_bytes_a_page", (double)umem / (size / PAGE));
	CHECK_EQ(ibv_dereg_mr(mr), 0);

	for (int i = 0; i < repeats; i++) {
		whole += time_registering(memory, size, 1);
		tenths += time_registering(memory, size, 10);
	}
	report("milliseconds", (double)whole / repeats / MILLISECOND);
	report("growth", 10.0 * whole / tenths);
}
