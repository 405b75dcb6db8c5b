// SPDX-License-Identifier: GPL-2.0
/* Verbs work at each advertised limit. One past it, or given nonsense, they set the right errno. */
#include <sys/mman.h>

#include "lib/transfer.h"

static struct ibv_qp *try_create_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	static struct ibv_cq *cq;

	if (!cq)
		cq = CHECK_PTR(ibv_create_cq(host_a()->context, 1, NULL, NULL, 0));
	return ibv_create_qp(host_a()->pd, &(struct ibv_qp_init_attr){
		.qp_type = type, .cap = cap, .send_cq = cq, .recv_cq = cq,
	});
}

static void check_capacity(size_t member, uint32_t limit)
{
	struct ibv_qp_cap cap = { 1, 1, 1, 1, 0 };
	uint32_t *requested = (uint32_t *)((char *)&cap + member);
	struct ibv_qp_init_attr created;
	struct ibv_qp_attr attr;
	struct ibv_qp *qp;

	describe("the capacity at offset %zu, limited to %u", member, limit);
	*requested = limit + 1;
	CHECK_ERRNO(!try_create_qp(IBV_QPT_RC, cap), EINVAL);
	*requested = UINT32_MAX;
	CHECK_ERRNO(!try_create_qp(IBV_QPT_RC, cap), EINVAL);

	*requested = limit;
	qp = CHECK_PTR(try_create_qp(IBV_QPT_RC, cap));
	CHECK_EQ(ibv_query_qp(qp, &attr, IBV_QP_CAP, &created), 0);
	cap = created.cap;
	CHECK_GE(*requested, limit);
	CHECK_EQ(ibv_destroy_qp(qp), 0);
}

ISOLATED_CASE(queue_pair_capacities)
{
	struct ibv_device_attr device = host_device_attr(host_a());

	CHECK_EQ(device.max_sge, MAX_SGE);
	check_capacity(offsetof(struct ibv_qp_cap, max_send_wr), device.max_qp_wr);
	check_capacity(offsetof(struct ibv_qp_cap, max_recv_wr), device.max_qp_wr);
	check_capacity(offsetof(struct ibv_qp_cap, max_send_sge), MAX_SGE);
	check_capacity(offsetof(struct ibv_qp_cap, max_recv_sge), MAX_SGE);
	check_capacity(offsetof(struct ibv_qp_cap, max_inline_data), MAX_INLINE);
}

/* As libfabric does. The test fails if a refusal makes the kernel complain. */
TEST_CASE(inline_limit_can_be_found_by_trial)
{
	uint32_t works = 0, fails = 64 * KIB;

	while (fails - works > 1) {
		struct ibv_qp_cap cap = { 1, 1, 1, 1, .max_inline_data = (works + fails) / 2 };

		if (try_create_qp(IBV_QPT_RC, cap))
			works = cap.max_inline_data;
		else
			fails = cap.max_inline_data;
	}
	CHECK_EQ(works, MAX_INLINE);
}

TEST_CASE(queues_hold_what_they_report)
{
	struct pair pair = pair_open(OPTIONS(.cap.max_send_wr = 5, .cap.max_recv_wr = 5));
	uint32_t sends = pair.requester->options.cap.max_send_wr;
	uint32_t receives = pair.requester->options.cap.max_recv_wr;

	CHECK_GE(sends, 5);
	CHECK_GE(receives, 5);
	for (uint32_t id = 0; id < receives; id++)
		post_receive(pair.requester, id, NULL);
	/* None can finish yet, for want of receives. */
	for (uint32_t id = 0; id < sends; id++)
		POST(pair.requester, IBV_WR_SEND, .id = id);
	CHECK_EQ(try_post_request(pair.requester, REQUEST(IBV_WR_SEND)), ENOMEM);

	for (uint32_t id = 0; id < sends; id++) {
		request_prepare(pair, REQUEST(IBV_WR_SEND, .id = id));
		request_finish(pair, REQUEST(IBV_WR_SEND, .id = id));
	}
}

ISOLATED_CASE(unsupported_queue_pair_types)
{
	const struct ibv_qp_cap cap = { 1, 1, 1, 1, 0 };

	CHECK_ERRNO(!try_create_qp(IBV_QPT_RAW_PACKET, cap), EOPNOTSUPP);
}

ISOLATED_CASE(completion_queue_size)
{
	struct ibv_context *context = host_a()->context;
	int limit = host_device_attr(host_a()).max_cqe;

	CHECK_ERRNO(!ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	CHECK_ERRNO(!ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
	CHECK_ERRNO(!ibv_create_cq(context, limit + 1, NULL, NULL, 0), EINVAL);
	CHECK_ERRNO(!ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
	CHECK_GE(CHECK_PTR(ibv_create_cq(context, limit, NULL, NULL, 0))->cqe, limit);
}

/* The transition must fail with that one attribute changed, and leave the state as it was. */
#define EXPECT_REFUSED(endpoint, state, attribute, value) ({			\
	struct transition spoilt_ = endpoint_transition(endpoint, state);	\
										\
	describe("%s = %s", #attribute, #value);				\
	spoilt_.attr.attribute = value;						\
	CHECK_EQ(endpoint_try(endpoint, spoilt_), EINVAL);			\
	CHECK_EQ(endpoint_state(endpoint), (state) - 1);			\
})

ISOLATED_CASE(queue_pair_attributes)
{
	struct pair pair = pair_create(OPTIONS(.rd_atomic = MAX_RD_ATOMIC));
	struct ibv_device_attr device = host_device_attr(host_a());
	struct endpoint *endpoint = pair.requester;

	CHECK_EQ(device.max_qp_rd_atom, MAX_RD_ATOMIC);
	CHECK_EQ(device.max_qp_init_rd_atom, MAX_RD_ATOMIC);

	EXPECT_REFUSED(endpoint, IBV_QPS_INIT, port_num, PORT + 1);
	EXPECT_REFUSED(endpoint, IBV_QPS_INIT, pkey_index, host_port_attr(host_a()).pkey_tbl_len);
	endpoint_move(endpoint, IBV_QPS_INIT);

	EXPECT_REFUSED(endpoint, IBV_QPS_RTR, max_dest_rd_atomic, MAX_RD_ATOMIC + 1);
	EXPECT_REFUSED(endpoint, IBV_QPS_RTR, path_mtu, 0);
	EXPECT_REFUSED(endpoint, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	EXPECT_REFUSED(endpoint, IBV_QPS_RTR, min_rnr_timer, 32);
	/* Only RoCE needs a global route. */
	if (!host_a()->lid)
		EXPECT_REFUSED(endpoint, IBV_QPS_RTR, ah_attr.is_global, 0);
	endpoint_move(endpoint, IBV_QPS_RTR);

	EXPECT_REFUSED(endpoint, IBV_QPS_RTS, max_rd_atomic, MAX_RD_ATOMIC + 1);
	EXPECT_REFUSED(endpoint, IBV_QPS_RTS, timeout, 32);
	EXPECT_REFUSED(endpoint, IBV_QPS_RTS, retry_cnt, 8);
	EXPECT_REFUSED(endpoint, IBV_QPS_RTS, rnr_retry, 8);
	endpoint_move(endpoint, IBV_QPS_RTS);

	endpoint_advance(pair.responder, IBV_QPS_RTS);
	expect_working(pair);
}

TEST_CASE(most_reads_and_atomics_at_once)
{
	const uint32_t count = 2 * MAX_RD_ATOMIC;
	struct pair pair = pair_open(OPTIONS(.rd_atomic = MAX_RD_ATOMIC, .cap.max_send_wr = count,
					     .cq_size = count));
	struct span spans[count][2][2];
	struct request requests[count];

	memset(spans, 0, sizeof(spans));
	/* Queue them all before the first starts. */
	endpoint_move(pair.requester, IBV_QPS_SQD);
	for (uint32_t id = 0; id < count; id++) {
		bool atomic = id % 2;

		/* Each has a buffer of its own, since results arrive while others are compared. */
		spans[id][0][0] = (struct span){ BUFFER(host_a(), 8), 0, 8 };
		spans[id][1][0] = (struct span){ pair.responder->buffer, atomic ? 0 : KIB + id, 8 };
		requests[id] = *REQUEST(atomic ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ,
					.id = id, .local = spans[id][0], .remote = spans[id][1],
					.compare_add = id);
		post_request(pair.requester, &requests[id]);
	}
	endpoint_resume(pair.requester);
	for (uint32_t id = 0; id < count; id++)
		request_finish(pair, &requests[id]);
	pair_verify(pair);
}

ISOLATED_CASE(bad_registrations)
{
	uint8_t *pages = mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_pd *pd = host_a()->pd;
	const unsigned int unknown_flag = 1 << 15;

	CHECK(pages != MAP_FAILED);
	CHECK_SYS(mprotect(pages + PAGE, PAGE, PROT_NONE));

	CHECK_ERRNO(!ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK_ERRNO(!ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	CHECK_ERRNO(!ibv_reg_mr(pd, pages, PAGE, unknown_flag), EINVAL);
	CHECK_ERRNO(!ibv_reg_mr(pd, pages, SIZE_MAX, 0), EINVAL);
	CHECK_ERRNO(!ibv_reg_mr_iova2(pd, pages, PAGE, 1, 0), EINVAL);
	CHECK_ERRNO(!ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	CHECK_ERRNO(!ibv_reg_mr(pd, pages, PAGE + 1, 0), EFAULT);

	/* A device must ignore the optional flags that it lacks. */
	CHECK_PTR(ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_RELAXED_ORDERING));
}

ISOLATED_CASE(bad_address_handles)
{
	struct ibv_ah_attr good = host_path(host_a(), host_b()), path;

	host_enter(host_a());
	path = good;
	path.port_num = PORT + 1;
	CHECK_ERRNO(!ibv_create_ah(host_a()->pd, &path), EINVAL);
	path = good;
	path.is_global = 0;
	if (!host_a()->lid)
		CHECK_ERRNO(!ibv_create_ah(host_a()->pd, &path), EINVAL);
	CHECK_EQ(ibv_destroy_ah(CHECK_PTR(ibv_create_ah(host_a()->pd, &good))), 0);
}

ISOLATED_CASE(objects_in_use_stay)
{
	struct host *host = host_with_new_pd(host_a());
	struct pair pair = pair_connect(endpoint_create(host, OPTIONS()),
					endpoint_create(host_b(), OPTIONS()));

	CHECK_EQ(ibv_destroy_cq(pair.requester->send_cq), EBUSY);
	CHECK_EQ(ibv_dealloc_pd(host->pd), EBUSY);
	expect_working(pair);

	CHECK_EQ(ibv_destroy_qp(pair.requester->qp), 0);
	CHECK_EQ(ibv_destroy_cq(pair.requester->send_cq), 0);
	CHECK_EQ(ibv_dealloc_pd(host->pd), EBUSY);
	buffer_deregister(pair.requester->buffer);
	CHECK_EQ(ibv_dealloc_pd(host->pd), 0);
}
