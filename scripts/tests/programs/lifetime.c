// SPDX-License-Identifier: GPL-2.0
/* /dev/softib exists exactly while an HCA does, whatever races and whatever fails. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/links.h"
#include "lib/shortage.h"

#define ROUNDS 12
#define CYCLES_EACH_ROUND 3
#define OPENERS 2

static pthread_barrier_t round_boundary;
static atomic_bool finished;
static atomic_uint live_opens, refused_opens;

/* Whatever the other links do meanwhile. */
static void expect_listed(int link)
{
	struct softib_hca_info hcas[LINKS];
	int fd = control_open(0), count = CHECK_SYS(control_list(fd, hcas, LINKS)), found = 0;

	CHECK_LE(count, LINKS);
	for (int i = 0; i < count; i++)
		found += hca_is_link(&hcas[i], link);
	CHECK_EQ(found, 1);
	expect_control_device(true);
	close(fd);
}

static void *add_and_delete(void *argument)
{
	int link = (intptr_t)argument;
	unsigned int seed = link;

	for (int round = 0; round < ROUNDS; round++) {
		/* A round starts with first arrivals racing, and ends with last removals racing. */
		for (int cycle = 0; cycle < CYCLES_EACH_ROUND; cycle++) {
			describe("link %d, round %d, cycle %d", link, round, cycle);
			link_add(link);
			expect_listed(link);
			if (cycle == CYCLES_EACH_ROUND - 1)
				pthread_barrier_wait(&round_boundary);
			link_delete(link);
			/* Drift apart, so that arrivals also meet last removals. */
			sleep_ms(rand_r(&seed) % 40);
		}
		pthread_barrier_wait(&round_boundary);
		expect_control_device(false);
		pthread_barrier_wait(&round_boundary);
	}
	return NULL;
}

static void use_once(int fd)
{
	int count = control_list(fd, NULL, 0);
	struct softib_event event;

	/*
	 * The file may have died since it was opened. It may also find the only HCA halfway in or
	 * out, and so not listed, but then it must hear the outcome.
	 */
	if (count < 0)
		CHECK_EQ(errno, ENODEV);
	else if (count == 0)
		CHECK_EQ(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, HANG_TIMEOUT_MS), 1);
	else
		live_opens++;
	if (read(fd, &event, sizeof(event)) < 0)
		CHECK(errno == EAGAIN || errno == ENODEV);
	CHECK_SYS(close(fd));
}

static void *open_and_close(void *unused)
{
	while (!finished) {
		int fd = open(CONTROL_PATH, O_RDONLY | O_NONBLOCK);

		if (fd >= 0) {
			use_once(fd);
		} else {
			CHECK(errno == ENOENT || errno == ENODEV);
			refused_opens++;
		}
		usleep(200);
	}
	return unused;
}

TEST_CASE(links_race_with_opens)
{
	pthread_t changers[LINKS], openers[OPENERS];

	CHECK_EQ(pthread_barrier_init(&round_boundary, NULL, LINKS), 0);
	FOR_EACH(thread, openers)
		CHECK_EQ(pthread_create(thread, NULL, open_and_close, NULL), 0);
	FOR_EACH(thread, changers)
		CHECK_EQ(pthread_create(thread, NULL, add_and_delete,
					(void *)(thread - changers)), 0);

	FOR_EACH(thread, changers)
		CHECK_EQ(pthread_join(*thread, NULL), 0);
	finished = true;
	FOR_EACH(thread, openers)
		CHECK_EQ(pthread_join(*thread, NULL), 0);
	CHECK(live_opens && refused_opens);
}

TEST_CASE(follows_first_and_last_link)
{
	for (int first_to_go = 0; first_to_go < 2; first_to_go++) {
		expect_control_device(false);
		link_add(0);
		expect_listed(0);
		link_add(1);
		link_delete(first_to_go);
		expect_listed(!first_to_go);
		link_delete(!first_to_go);
	}
	expect_control_device(false);
}

TEST_CASE(refused_link_leaves_no_trace)
{
	link_add(0);
	CHECK(link_try_add(0, 1));
	CHECK_EQ(link_try_add(1, 0), EEXIST);
	CHECK_EQ(control_list(control_open(0), NULL, 0), 1);
	expect_listed(0);

	link_delete(0);
	expect_control_device(false);
	link_add(1);
	expect_listed(1);
}

/* Needs a kernel with fault injection. */
TEST_CASE(failed_creation_leaves_no_trace)
{
	unsigned int failures = 0;

	/* Opens the netlink socket, whose creation is not under test. */
	link_add(0);
	link_delete(0);

	/* Every one of the first allocations, then a sample of the thousands that sysfs makes. */
	for (unsigned int nth = 1;; nth += 1 + (nth > 100 ? nth / 4 : 0)) {
		bool injected, created;

		describe("failing allocation %u", nth);
		fail_allocation(nth);
		link_try_add(0, 0);
		injected = stop_failing();
		created = !access("/sys/class/infiniband/hca0", F_OK);
		if (created) {
			expect_listed(0);
			link_delete(0);
		}
		expect_control_device(false);
		failures += !created;
		if (!injected) {
			CHECK(created);
			break;
		}
	}
	CHECK_GE(failures, 10);
}
