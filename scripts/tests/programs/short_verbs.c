// SPDX-License-Identifier: GPL-2.0
/* Each allocation of each verb fails in turn. The verb gives ENOMEM, and then works. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lib/group.h"
#include "lib/links.h"
#include "lib/probes.h"
#include "lib/shortage.h"
#include "lib/transfer.h"

#define CREATE(object, call) EACH_SHORTAGE((object = call) ? 0 : errno)

ISOLATED_CASE(context_and_domain)
{
	struct ibv_context *context;
	struct ibv_pd *pd;

	/* libibverbs tries other paths to the device, and gives the error of the last. */
	EACH_SHORTAGE((context = ibv_open_device(host_a()->context->device)) ? 0 : ENOMEM)
		CHECK_EQ(ibv_close_device(context), 0);
	CREATE(pd, ibv_alloc_pd(host_a()->context))
		CHECK_EQ(ibv_dealloc_pd(pd), 0);
}

ISOLATED_CASE(completion_queue)
{
	struct pair pair = pair_open(OPTIONS());
	struct ibv_cq *cq;

	CREATE(cq, ibv_create_cq(host_a()->context, 100, NULL, NULL, 0))
		CHECK_EQ(ibv_destroy_cq(cq), 0);
	EACH_SHORTAGE(ibv_resize_cq(pair.requester->send_cq, 200))
		expect_working(pair);
}

ISOLATED_CASE(shared_receive_queue)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 10, .max_sge = 4 } };
	struct ibv_srq *srq;
	struct pair pair;

	CREATE(srq, ibv_create_srq(host_b()->pd, &attr))
		CHECK_EQ(ibv_destroy_srq(srq), 0);

	srq = CHECK_PTR(ibv_create_srq(host_b()->pd, &attr));
	pair = pair_connect(endpoint_create(host_a(), OPTIONS()),
			    endpoint_create(host_b(), OPTIONS(.srq = srq)));
	EACH_SHORTAGE(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 30 }, IBV_SRQ_MAX_WR))
		expect_working(pair);
}

ISOLATED_CASE(queue_pair)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct ibv_cq *cq = CHECK_PTR(ibv_create_cq(host_a()->context, 1, NULL, NULL, 0));
	struct ibv_qp *qp;

	FOR_EACH(type, types) {
		struct ibv_qp_init_attr attr = {
			.qp_type = *type,
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { 10, 10, 1, 1 },
		};

		CREATE(qp, ibv_create_qp(host_a()->pd, &attr))
			CHECK_EQ(ibv_destroy_qp(qp), 0);
	}
	/* No queue pair that failed still counts as its user. */
	CHECK_EQ(ibv_destroy_cq(cq), 0);
}

ISOLATED_CASE(connecting)
{
	struct pair pair = pair_create(OPTIONS());
	struct endpoint *end = pair.responder;
	struct transition ready = endpoint_transition(end, IBV_QPS_RTR);

	endpoint_advance(pair.requester, IBV_QPS_RTS);
	endpoint_move(end, IBV_QPS_INIT);
	EACH_SHORTAGE(ibv_modify_qp(end->qp, &ready.attr, ready.mask)) {
		endpoint_move(end, IBV_QPS_RESET);
		endpoint_move(end, IBV_QPS_INIT);
	}
	CHECK_EQ(endpoint_try(end, ready), 0);
	endpoint_move(end, IBV_QPS_RTS);
	expect_working(pair);
}

ISOLATED_CASE(region_and_window)
{
	static const unsigned int kinds[] = { FULL_ACCESS, FULL_ACCESS | IBV_ACCESS_ON_DEMAND };
	struct buffer *buffer = BUFFER(host_a(), 4 * PAGE);
	struct ibv_mr *mr;
	struct ibv_mw *mw;

	FOR_EACH(access, kinds)
		CREATE(mr, ibv_reg_mr(host_a()->pd, buffer->data, buffer->size, *access))
			CHECK_EQ(ibv_dereg_mr(mr), 0);
	CREATE(mw, ibv_alloc_mw(host_a()->pd, IBV_MW_TYPE_2))
		CHECK_EQ(ibv_dealloc_mw(mw), 0);
}

ISOLATED_CASE(address_and_group)
{
	struct endpoint *end = pair_open(OPTIONS(.type = IBV_QPT_UD)).requester;
	union ibv_gid group = host_a()->lid ? (union ibv_gid){ .raw = { 0xff, 0x12, [15] = 1 } } :
					      group_number(1).gid;
	uint16_t lid = host_a()->lid ? 0xc001 : 0;
	struct ibv_ah *ah;

	host_enter(host_a());
	CREATE(ah, ibv_create_ah(host_a()->pd, &end->path))
		CHECK_EQ(ibv_destroy_ah(ah), 0);
	EACH_SHORTAGE(ibv_attach_mcast(end->qp, &group, lid))
		CHECK_EQ(ibv_detach_mcast(end->qp, &group, lid), 0);
	CHECK_EQ(ibv_destroy_qp(end->qp), 0);
}

static int open_and_ask(unsigned long command, void *argument)
{
	int fd = open(CONTROL_PATH, O_RDONLY), error = fd < 0 || ioctl(fd, command, argument) ? errno : 0;

	close(fd);
	return error;
}

ISOLATED_CASE(provider)
{
	const uint32_t version = SOFTIB_ABI_VERSION, hca = hca_id(host_a());
	struct softib_capture capture = { version, hca, .buffer_size = SOFTIB_MIN_BUFFER };
	struct softib_rule rule = { version, hca, .fault = SOFTIB_FAULT_DELAY, .duration_ns = 1000 };
	struct softib_hca_info hcas[4];
	struct softib_qp_info qps[4];

	EACH_SHORTAGE(open_and_ask(SOFTIB_IOCTL_CAPTURE, &capture));
	EACH_SHORTAGE(open_and_ask(SOFTIB_IOCTL_INJECT, &rule));
	EACH_SHORTAGE(open_and_ask(SOFTIB_IOCTL_LIST_HCAS,
				   &(struct softib_list_hcas){ version, 4, (uintptr_t)hcas }));
	EACH_SHORTAGE(open_and_ask(SOFTIB_IOCTL_LIST_QPS,
				   &(struct softib_list_qps){ version, 4, (uintptr_t)qps, .hca = hca }));
}
