// SPDX-License-Identifier: GPL-2.0
#include "probes.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "links.h"

uint32_t hca_id(const struct host *host)
{
	const char *name = ibv_get_device_name(host->context->device);
	struct softib_hca_info hcas[16];
	int fd = control_open(0), count = CHECK_SYS(control_list(fd, hcas, ARRAY_SIZE(hcas)));

	close(fd);
	CHECK_LE(count, ARRAY_SIZE(hcas));
	for (int i = 0; i < count; i++)
		if (!strcmp((const char *)hcas[i].name, name))
			return hcas[i].id;
	fail("%s is not listed", name);
}

int rule_add(const struct host *host, struct softib_rule rule)
{
	int fd = control_open(0);

	rule.version = SOFTIB_ABI_VERSION;
	rule.hca = hca_id(host);
	if (ioctl(fd, SOFTIB_IOCTL_INJECT, &rule))
		fail("the rule was refused: %m: %s", rule.cause);
	return fd;
}

struct softib_progress probe_progress(int fd)
{
	struct softib_progress progress;

	CHECK_SYS(ioctl(fd, SOFTIB_IOCTL_PROGRESS, &progress));
	return progress;
}

void rule_end(int fd, uint64_t hits)
{
	CHECK_SYS(ioctl(fd, SOFTIB_IOCTL_STOP));
	CHECK_EQ(probe_progress(fd).hits, hits);
	close(fd);
}
