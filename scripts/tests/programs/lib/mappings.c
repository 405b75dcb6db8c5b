// SPDX-License-Identifier: GPL-2.0
#include "mappings.h"

#include <stdio.h>
#include <unistd.h>

#include "check.h"

int list_mappings(struct mapping mappings[MAX_MAPPINGS])
{
	FILE *maps = CHECK_PTR(fopen("/proc/self/maps", "r"));
	uintptr_t start, end;
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "/dev/infiniband/"))
			continue;
		CHECK_EQ(sscanf(line, "%lx-%lx", &start, &end), 2);
		CHECK(count < MAX_MAPPINGS);
		mappings[count++] = (struct mapping){ (void *)start, end - start };
	}
	fclose(maps);
	return count;
}

int try_doorbell(const struct ibv_qp *qp)
{
	struct ib_uverbs_post_send_resp response;
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_post_send body;
	} command = {
		.header = {
			.command = IB_USER_VERBS_CMD_POST_SEND,
			.in_words = sizeof(command) / 4,
			.out_words = sizeof(response) / 4,
		},
		.body = {
			.response = (uintptr_t)&response,
			.qp_handle = qp->handle,
			.wqe_size = sizeof(struct ib_uverbs_send_wr),
		},
	};

	return write(qp->context->cmd_fd, &command, sizeof(command)) < 0 ? errno : 0;
}
