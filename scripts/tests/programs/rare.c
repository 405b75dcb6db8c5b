// SPDX-License-Identifier: GPL-2.0
/* Failures that no other program has, for test_reasons.py and test_fabric_drops.py. */
#include <arpa/inet.h>
#include <infiniband/umad_types.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/mistake.h"

/* The RDMA core's part of the response is mapped, but the driver's is not. */
TEST_CASE(unmapped_response)
{
	size_t page = getpagesize(), mapped = sizeof(struct ib_uverbs_create_cq_resp);
	char *memory = mmap(NULL, 2 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_create_cq request;
	} command = {
		{ IB_USER_VERBS_CMD_CREATE_CQ, sizeof(command) / 4, (mapped + 16) / 4 },
		{ .response = (uintptr_t)memory + page - mapped, .cqe = 1, .comp_channel = -1 },
	};

	CHECK_SYS(mprotect(memory + page, page, PROT_NONE));
	CHECK_ERRNO(write(host_a()->context->cmd_fd, &command, sizeof(command)) < 0, EFAULT);
}

static void repeat_along_its_path(struct endpoint *end, struct ibv_send_wr wr, int times)
{
	struct ibv_send_wr *bad;

	host_enter(end->host);
	wr.opcode = IBV_WR_SEND;
	wr.send_flags = IBV_SEND_SIGNALED;
	wr.wr.ud.ah = CHECK_PTR(ibv_create_ah(end->host->pd, &end->path));
	while (times--) {
		CHECK_EQ(ibv_post_send(end->qp, &wr, &bad), 0);
		complete(end->send_cq);
	}
	sleep_ms(QUIET_MS);
}

static void send_along_its_path(struct endpoint *end, uint32_t qp_num)
{
	repeat_along_its_path(end, (struct ibv_send_wr){ .wr.ud.remote_qpn = qp_num }, 1);
}

TEST_CASE(datagram)
{
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD));

	pair.requester->path.dlid = atoi(case_option("dlid"));
	CHECK_EQ(system(case_option("change")), 0);
	send_along_its_path(pair.requester, pair.responder->qp->qp_num);
}

/* Any UD QP can send a MAD, and with keys that the kernel's MAD layer would never use. */
TEST_CASE(mad)
{
	uint16_t index = atoi(case_option("pkey_index"));
	struct endpoint *end = pair_connect(
		endpoint_create(host_a(), OPTIONS(.type = IBV_QPT_UD, .pkey_index = index)),
		endpoint_create(host_b(), OPTIONS(.type = IBV_QPT_UD))).requester;
	struct ibv_sge sges[MAX_SGE];
	struct ibv_qp_attr attr = { .qkey = strtoul(case_option("qkey"), NULL, 0) };
	struct ibv_send_wr wr = {
		.sg_list = sges,
		.num_sge = fill_sges(sges, SPAN(end->buffer, 0, sizeof(struct umad_packet))),
		.wr.ud = { .remote_qpn = 1, .remote_qkey = attr.qkey },
	};

	*(struct umad_packet *)sges[0].addr = (struct umad_packet){ .mad_hdr = {
		.base_version = 1, .mgmt_class = atoi(case_option("mgmt_class")),
		.class_version = 1, .method = UMAD_METHOD_GET,
	} };
	end->path.dlid = atoi(case_option("dlid"));
	CHECK_EQ(ibv_modify_qp(end->qp, &attr, IBV_QP_QKEY), 0);
	repeat_along_its_path(end, wr, atoi(case_option("times")));
}

TEST_CASE(datagram_to_a_group_that_was_never_created)
{
	struct endpoint *end = pair_open(OPTIONS(.type = IBV_QPT_UD)).requester;

	end->path.dlid = 0xc123;
	end->path.is_global = 1;
	CHECK_EQ(inet_pton(AF_INET6, "ff12::123", &end->path.grh.dgid), 1);
	send_along_its_path(end, 0xffffff);
}

/* Every netdev receives this group, though no QP is attached to it. */
TEST_CASE(datagram_to_all_hosts)
{
	struct endpoint *end = pair_open(OPTIONS(.type = IBV_QPT_UD)).requester;

	CHECK_EQ(inet_pton(AF_INET6, "::ffff:224.0.0.1", &end->path.grh.dgid), 1);
	send_along_its_path(end, 0xffffff);
}
