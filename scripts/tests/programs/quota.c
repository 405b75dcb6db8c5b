// SPDX-License-Identifier: GPL-2.0
/* Objects and waiting packets count against their creator's cgroup, whose folder is the option "cgroup". */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>

#include "lib/objects.h"
#include "lib/paging.h"
#include "lib/stall.h"
#include "lib/transfer.h"

#define ENTRIES (64 * KIB - 1)
#define COMPLETION_SIZE 64
#define LEAST_REQUEST_SIZE 64
#define MOST_ENTRIES (MIB - 1)

static FILE *open_in_cgroup(const char *name, const char *mode)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", case_option("cgroup"), name);
	return CHECK_PTR(fopen(path, mode));
}

static void set(const char *name, long value)
{
	FILE *file = open_in_cgroup(name, "w");

	fprintf(file, "%ld", value);
	CHECK_SYS(fclose(file));
}

static long charged(void)
{
	FILE *file = open_in_cgroup("memory.current", "r");
	long bytes;

	CHECK_EQ(fscanf(file, "%ld", &bytes), 1);
	fclose(file);
	return bytes;
}

/* A line of memory.stat. */
static long statistic(const char *name)
{
	FILE *file = open_in_cgroup("memory.stat", "r");
	char key[64];
	long bytes;

	do
		CHECK_EQ(fscanf(file, "%63s %ld", key, &bytes), 2);
	while (strcmp(key, name));
	fclose(file);
	return bytes;
}

/* Each CPU takes its charges in advance, this much at a time. */
#define SLACK (2 * 64 * PAGE)

#define EXPECT_CHARGE(least, creation) ({					\
	long before_ = charged();						\
										\
	CHECK_PTR(creation);							\
	CHECK_GE(charged() - before_, (long)(least) - SLACK);			\
})

static struct ibv_cq *create_cq(int entries)
{
	return ibv_create_cq(host_a()->context, entries, NULL, NULL, 0);
}

static struct ibv_srq *create_srq(uint32_t entries)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = entries, .max_sge = 1 } };

	return ibv_create_srq(host_a()->pd, &attr);
}

static struct ibv_qp *create_qp(struct ibv_cq *cq, uint32_t sends, uint32_t receives)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { sends, receives, 1, 1 },
	};

	return ibv_create_qp(host_a()->pd, &attr);
}

TEST_CASE(queues_and_regions_are_charged)
{
	struct ibv_cq *cq = CHECK_PTR(create_cq(1));
	size_t size = 1024ul * MIB;
	void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	CHECK(zeros != MAP_FAILED);
	set("cgroup.procs", 0);

	EXPECT_CHARGE(ENTRIES * COMPLETION_SIZE, create_cq(ENTRIES));
	EXPECT_CHARGE(ENTRIES * LEAST_REQUEST_SIZE, create_srq(ENTRIES));
	EXPECT_CHARGE(ENTRIES * LEAST_REQUEST_SIZE, create_qp(cq, ENTRIES, 1));
	EXPECT_CHARGE(ENTRIES * LEAST_REQUEST_SIZE, create_qp(cq, 1, ENTRIES));
	EXPECT_CHARGE(size / PAGE * sizeof(void *), ibv_reg_mr(host_a()->pd, zeros, size, 0));
}

/* The RDMA core's part of each is larger than this, and is not charged by the core. */
#define LEAST_OBJECT_SIZE 256

TEST_CASE(small_objects_are_charged)
{
	const int count = 6000;

	set("cgroup.procs", 0);
	FOR_EACH(kind, object_kinds) {
		long before = statistic("kernel");

		describe("%s", kind->name);
		for (int i = 0; i < count && statistic("kernel") - before < count * LEAST_OBJECT_SIZE;)
			for (int batch = i + 200; i < batch; i++)
				CHECK_PTR(kind->create());
		CHECK_GE(statistic("kernel") - before, count * LEAST_OBJECT_SIZE - SLACK);
	}
}

/* The first datagram meets a page fault, which lasts until the file "until" exists. */
TEST_CASE(waiting_packets_are_charged)
{
	const int count = 2000;
	uint8_t *memory = map_untouched(PAGE);
	struct pair pair;

	set("cgroup.procs", 0);
	pair = pair_open(OPTIONS(.type = IBV_QPT_UD));
	stall_page_with_userfaultfd(memory, case_option("until"));
	post_receive(pair.responder, 0,
		     SPAN(register_untouched(host_b(), memory, PAGE, PAGED_ACCESS), 0, PAGE));
	for (int i = 0; i < count; i++) {
		POST(pair.requester, IBV_WR_SEND, .local = SPAN(pair.requester->buffer, 0, KIB));
		expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	}
	WAIT_UNTIL(statistic("sock") >= count * KIB);

	CHECK_SYS(creat(case_option("until"), 0600));
	expect_receive_completion(pair.responder, 0, IBV_WC_SUCCESS);
	WAIT_UNTIL(statistic("sock") < SLACK);
}

/* The kernel's usual answer is to kill a process of the cgroup. */
ISOLATED_CASE(queue_past_the_limit_is_refused)
{
	struct pair pair = pair_open(OPTIONS());
	struct ibv_cq *cq = pair.requester->send_cq;
	struct ibv_srq_attr deep = { .max_wr = MOST_ENTRIES };

	set("cgroup.procs", 0);
	set("memory.max", 16 * MIB);

	CHECK_ERRNO(!create_cq(MOST_ENTRIES), ENOMEM);
	CHECK_ERRNO(!create_srq(MOST_ENTRIES), ENOMEM);
	CHECK_ERRNO(!create_qp(cq, MOST_ENTRIES, 1), ENOMEM);
	CHECK_ERRNO(!create_qp(cq, 1, MOST_ENTRIES), ENOMEM);
	CHECK_EQ(ibv_resize_cq(cq, MOST_ENTRIES), ENOMEM);
	CHECK_EQ(ibv_modify_srq(CHECK_PTR(create_srq(1)), &deep, IBV_SRQ_MAX_WR), ENOMEM);
	expect_working(pair);
}
