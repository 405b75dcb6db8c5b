// SPDX-License-Identifier: GPL-2.0
/* A process that exits does not sleep once for each of its objects, as it would for RCU grace periods. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/group.h"
#include "lib/objects.h"

#define OBJECTS 200

static void expect_few_sleeps(void *(*create)(void))
{
	struct rusage *before = mmap(NULL, sizeof(*before), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0), after;
	int status;

	CHECK(before != MAP_FAILED);
	if (!CHECK_SYS(fork())) {
		for (int i = 0; i < OBJECTS; i++)
			CHECK_PTR(create());
		CHECK_SYS(getrusage(RUSAGE_SELF, before));
		_exit(0);
	}
	CHECK_SYS(wait3(&status, 0, &after));
	CHECK_EQ(status, 0);
	CHECK_LE(after.ru_nvcsw - before->ru_nvcsw, OBJECTS / 4);
}

TEST_CASE(with_objects_of_each_kind)
{
	FOR_EACH(kind, object_kinds) {
		describe("%s", kind->name);
		expect_few_sleeps(kind->create);
	}
}

static void *attach_to_a_new_group(void)
{
	static int groups;
	struct ibv_qp *qp = CHECK_PTR(create_small_qp_in(host_a()->pd));
	struct group group = group_number(++groups);

	CHECK_EQ(ibv_attach_mcast(qp, &group.gid, 0), 0);
	return qp;
}

TEST_CASE(with_multicast_groups)
{
	expect_few_sleeps(attach_to_a_new_group);
}
