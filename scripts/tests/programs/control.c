// SPDX-License-Identifier: GPL-2.0
/* The interface of /dev/softib, as softib.h describes it. */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/links.h"

#define UNTOUCHED 0xa5

static int open_with_first_link(int flags)
{
	link_add(0);
	return control_open(flags);
}

static short poll_now(int fd)
{
	struct pollfd request = { .fd = fd, .events = POLLIN };

	CHECK_SYS(poll(&request, 1, 0));
	return request.revents;
}

static void check_event(const struct softib_event *event, uint32_t kind, int link)
{
	CHECK_EQ(event->kind, kind);
	CHECK_EQ(event->reserved, 0);
	CHECK(hca_is_link(&event->hca, link));
}

static struct softib_event expect_event(int fd, uint32_t kind, int link)
{
	struct softib_event event;

	CHECK_EQ(CHECK_SYS(read(fd, &event, sizeof(event))), sizeof(event));
	check_event(&event, kind, link);
	return event;
}

static void expect_no_event(int fd)
{
	struct softib_event event;

	CHECK_EQ(poll_now(fd), 0);
	CHECK_ERRNO(read(fd, &event, sizeof(event)) < 0, EAGAIN);
}

static void *inaccessible_memory(void)
{
	void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(page != MAP_FAILED);
	return page;
}

static __be64 node_guid_of(int link)
{
	for (struct ibv_device **device = CHECK_PTR(ibv_get_device_list(NULL)); *device; device++)
		if (!strcmp(ibv_get_device_name(*device), link_name(link).text))
			return ibv_get_device_guid(*device);
	fail("libibverbs does not know link %d", link);
}

TEST_CASE(lists_oldest_first)
{
	static const int order[LINKS] = { 1, 2, 0 };
	int fd = open_with_first_link(0);
	struct softib_hca_info hcas[LINKS];
	uint32_t retired_id;

	CHECK_EQ(control_list(fd, hcas, LINKS), 1);
	retired_id = hcas[0].id;
	link_add(1);
	link_add(2);
	link_delete(0);
	link_add(0);

	CHECK_EQ(control_list(fd, hcas, LINKS), LINKS);
	for (int i = 0; i < LINKS; i++) {
		CHECK(hca_is_link(&hcas[i], order[i]));
		CHECK_EQ(hcas[i].link_type, SOFTIB_LINK_ROCE);
		CHECK_EQ(hcas[i].node_guid, node_guid_of(order[i]));
		CHECK(hcas[i].id != retired_id && hcas[i].id != hcas[(i + 1) % LINKS].id);
	}
}

TEST_CASE(short_array)
{
	int fd = open_with_first_link(0);
	struct softib_hca_info hcas[2], untouched;

	link_add(1);
	memset(hcas, UNTOUCHED, sizeof(hcas));
	memset(&untouched, UNTOUCHED, sizeof(untouched));
	CHECK_EQ(control_list(fd, NULL, 0), 2);
	CHECK_EQ(control_list(fd, hcas, 1), 2);
	CHECK(hca_is_link(&hcas[0], 0));
	CHECK(!memcmp(&hcas[1], &untouched, sizeof(untouched)));
	CHECK_EQ(control_list(fd, hcas, UINT32_MAX), 2);
}

TEST_CASE(bad_ioctls)
{
	static const uint32_t versions[] = { 0, SOFTIB_ABI_VERSION + 1 };
	int fd = open_with_first_link(0);
	struct softib_list_hcas list = { 0 };

	FOR_EACH(version, versions) {
		list.version = *version;
		CHECK_ERRNO(ioctl(fd, SOFTIB_IOCTL_LIST_HCAS, &list) < 0, EPROTONOSUPPORT);
	}
	list.version = SOFTIB_ABI_VERSION;
	CHECK_ERRNO(ioctl(fd, SOFTIB_IOCTL_LIST_HCAS + 1, &list) < 0, ENOTTY);
	CHECK_ERRNO(ioctl(fd, _IOWR(SOFTIB_IOCTL_TYPE, _IOC_NR(SOFTIB_IOCTL_LIST_HCAS), __u32),
			  &list) < 0, ENOTTY);
	CHECK_ERRNO(ioctl(fd, SOFTIB_IOCTL_LIST_HCAS, inaccessible_memory()) < 0, EFAULT);
	CHECK_ERRNO(control_list(fd, inaccessible_memory(), 1) < 0, EFAULT);
}

TEST_CASE(bad_status_requests)
{
	struct softib_sm_status status = { .version = SOFTIB_ABI_VERSION + 1 };
	int fd = open_with_first_link(0);

	CHECK_ERRNO(ioctl(fd, SOFTIB_IOCTL_SM_STATUS, &status) < 0, EPROTONOSUPPORT);
	CHECK_ERRNO(ioctl(fd, SOFTIB_IOCTL_SM_STATUS, inaccessible_memory()) < 0, EFAULT);
	status = (struct softib_sm_status){ .version = SOFTIB_ABI_VERSION, .count = 9, .flags = -1 };
	CHECK_SYS(ioctl(fd, SOFTIB_IOCTL_SM_STATUS, &status));
	CHECK_EQ(status.count, 0);
	CHECK_EQ(status.flags & ~SOFTIB_SM_BUSY, SOFTIB_SM_ENABLED);
}

TEST_CASE(anyone_may_list)
{
	struct softib_hca_info hca;
	struct stat node;

	link_add(0);
	CHECK_SYS(stat(CONTROL_PATH, &node));
	CHECK_EQ(node.st_mode, S_IFCHR | 0666);
	CHECK_SYS(setgid(NOBODY));
	CHECK_SYS(setuid(NOBODY));
	CHECK_EQ(control_list(control_open(0), &hca, 1), 1);
	CHECK(hca_is_link(&hca, 0));
}

TEST_CASE(each_provider_hears_from_its_open_on)
{
	int early = open_with_first_link(O_NONBLOCK), late;
	struct softib_hca_info hcas[2];
	struct softib_event event;

	expect_no_event(early);
	link_add(1);
	CHECK_EQ(control_list(early, hcas, 2), 2);
	late = control_open(O_NONBLOCK);
	link_delete(1);

	CHECK_EQ(poll_now(early), POLLIN);
	event = expect_event(early, SOFTIB_EVENT_HCA_ARRIVED, 1);
	CHECK(!memcmp(&event.hca, &hcas[1], sizeof(event.hca)));
	event = expect_event(early, SOFTIB_EVENT_HCA_REMOVED, 1);
	CHECK(!memcmp(&event.hca, &hcas[1], sizeof(event.hca)));
	expect_no_event(early);

	expect_event(late, SOFTIB_EVENT_HCA_REMOVED, 1);
	expect_no_event(late);
}

TEST_CASE(port_events_are_for_those_who_ask)
{
	int deaf = open_with_first_link(O_NONBLOCK), watching = control_open(0);
	static const struct {
		const char *command;
		uint32_t kind;
	} steps[] = {
		{ "ip link set lower0 down", SOFTIB_EVENT_PORT_DOWN },
		{ "ip link set lower0 up", SOFTIB_EVENT_PORT_ACTIVE },
	};
	struct softib_event event;

	CHECK_SYS(ioctl(watching, SOFTIB_IOCTL_WATCH_PORTS));
	FOR_EACH(step, steps) {
		CHECK_EQ(system(step->command), 0);
		CHECK_EQ(CHECK_SYS(read(watching, &event, sizeof(event))), sizeof(event));
		CHECK_EQ(event.kind, step->kind);
		CHECK_EQ(event.port, 1);
		CHECK(hca_is_link(&event.hca, 0));
	}
	expect_no_event(deaf);
}

TEST_CASE(read_returns_whole_events)
{
	int fd = open_with_first_link(O_NONBLOCK);
	struct softib_event events[3];

	link_add(1);
	link_add(2);
	link_delete(1);
	/* Neither failure may lose an event. */
	CHECK_ERRNO(read(fd, events, sizeof(events[0]) - 1) < 0, EINVAL);
	CHECK_ERRNO(read(fd, inaccessible_memory(), sizeof(events[0])) < 0, EFAULT);

	CHECK_EQ(read(fd, events, sizeof(events) - 1), 2 * sizeof(events[0]));
	check_event(&events[0], SOFTIB_EVENT_HCA_ARRIVED, 1);
	check_event(&events[1], SOFTIB_EVENT_HCA_ARRIVED, 2);
	CHECK_EQ(read(fd, events, sizeof(events)), sizeof(events[0]));
	check_event(&events[0], SOFTIB_EVENT_HCA_REMOVED, 1);
}

static void *change_links_slowly(void *unused)
{
	sleep_ms(QUIET_MS);
	link_add(1);
	sleep_ms(QUIET_MS);
	link_delete(1);
	sleep_ms(QUIET_MS);
	link_delete(0);
	return unused;
}

TEST_CASE(read_and_poll_wait)
{
	int fd = open_with_first_link(0);
	struct softib_event event;
	pthread_t changer;

	alarm(4 * HANG_TIMEOUT_MS / 1000);
	CHECK_EQ(pthread_create(&changer, NULL, change_links_slowly, NULL), 0);
	expect_event(fd, SOFTIB_EVENT_HCA_ARRIVED, 1);
	CHECK(readable_within(fd, -1));
	expect_event(fd, SOFTIB_EVENT_HCA_REMOVED, 1);
	expect_event(fd, SOFTIB_EVENT_HCA_REMOVED, 0);
	CHECK_ERRNO(read(fd, &event, sizeof(event)) < 0, ENODEV);
	CHECK_EQ(pthread_join(changer, NULL), 0);
}

static void ignore_signal(int number)
{
	(void)number;
}

TEST_CASE(a_signal_interrupts_read)
{
	int fd = open_with_first_link(0);
	struct softib_event event;

	CHECK_SYS(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore_signal }, NULL));
	/* Repeating, in case the first comes before the read. */
	ualarm(QUIET_MS * 1000, QUIET_MS * 1000);
	CHECK_ERRNO(read(fd, &event, sizeof(event)) < 0, EINTR);
}

TEST_CASE(overflow_replaces_later_events)
{
	const struct softib_event overflow = { .kind = SOFTIB_EVENT_OVERFLOW };
	int fd = open_with_first_link(O_NONBLOCK);
	struct softib_event event;

	for (int events = 0; events < SOFTIB_EVENT_BACKLOG + 4; events += 2) {
		link_add(1);
		link_delete(1);
	}
	for (int events = 0; events < SOFTIB_EVENT_BACKLOG; events += 2) {
		expect_event(fd, SOFTIB_EVENT_HCA_ARRIVED, 1);
		expect_event(fd, SOFTIB_EVENT_HCA_REMOVED, 1);
	}
	CHECK_EQ(read(fd, &event, sizeof(event)), sizeof(event));
	CHECK(!memcmp(&event, &overflow, sizeof(event)));
	expect_no_event(fd);

	link_add(2);
	expect_event(fd, SOFTIB_EVENT_HCA_ARRIVED, 2);
}

static void expect_dead(int fd)
{
	struct softib_event event;

	CHECK_EQ(poll_now(fd), POLLHUP);
	CHECK_ERRNO(read(fd, &event, sizeof(event)) < 0, ENODEV);
	CHECK_ERRNO(control_list(fd, NULL, 0) < 0, ENODEV);
}

TEST_CASE(dead_for_good_after_the_last_hca)
{
	int fd = open_with_first_link(O_NONBLOCK);

	link_delete(0);
	CHECK_EQ(poll_now(fd), POLLIN | POLLHUP);
	expect_event(fd, SOFTIB_EVENT_HCA_REMOVED, 0);
	expect_dead(fd);

	CHECK_EQ(control_list(open_with_first_link(0), NULL, 0), 1);
	expect_dead(fd);
}

static int unload_module(void)
{
	return syscall(SYS_delete_module, "softib", O_NONBLOCK);
}

TEST_CASE(an_open_file_pins_the_module)
{
	int fd = open_with_first_link(0);

	CHECK_ERRNO(unload_module() < 0, EWOULDBLOCK);
	link_delete(0);
	CHECK_ERRNO(unload_module() < 0, EWOULDBLOCK);

	link_add(0);
	close(fd);
	CHECK_SYS(unload_module());
	expect_control_device(false);
}
