// SPDX-License-Identifier: GPL-2.0
/* A memory window grants what it was bound with and no more, until its key is withdrawn. */
#include "lib/refusal.h"
#include "lib/transfer.h"

#define REGION_SIZE (3 * PAGE)
/* No remote rights, so that only a window can let the peer in. */
#define BINDABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)
/* Where in its region a window is bound. */
#define START (PAGE - 104)
#define LENGTH 3000

static const enum ibv_mw_type types[] = { IBV_MW_TYPE_1, IBV_MW_TYPE_2 };

/* A window of host B, which the pair's responder binds. */
struct window {
	struct pair pair;
	struct ibv_mw *mw;
	struct buffer *region;
	/* The whole region, under the window's latest key and addresses. */
	struct buffer view;
};

static struct window window_open(enum ibv_mw_type type, unsigned int region_access)
{
	describe("type %d", type);
	return (struct window){
		.pair = pair_open(OPTIONS()),
		.mw = CHECK_PTR(ibv_alloc_mw(host_b()->pd, type)),
		.region = BUFFER(host_b(), REGION_SIZE, .access = region_access),
	};
}

static void post_bind(struct window *window, ptrdiff_t start, uint64_t length, unsigned int access)
{
	struct ibv_mw_bind_info info = {
		.mr = window->region->mr,
		.addr = window->region->iova + start,
		.length = length,
		.mw_access_flags = access,
	};

	post_window_bind(window->pair.responder, window->mw, info);
	window->view = *window->region;
	window->view.rkey = window->mw->rkey;
	if (access & IBV_ACCESS_ZERO_BASED)
		window->view.iova = -start;
}

static void bind_window(struct window *window, ptrdiff_t start, uint64_t length,
			unsigned int access)
{
	post_bind(window, start, length, access);
	CHECK_EQ(expect_send_completion(window->pair.responder, 0, IBV_WC_SUCCESS).opcode,
		 IBV_WC_BIND_MW);
}

static struct window bound_window(enum ibv_mw_type type, unsigned int access)
{
	struct window window = window_open(type, BINDABLE);

	bind_window(&window, START, LENGTH, access);
	return window;
}

static void expect_granted(struct pair pair, enum ibv_wr_opcode opcode, const struct span *remote)
{
	spans_scramble(remote);
	transfer(pair, REQUEST(opcode, .local = SPAN(pair.requester->buffer, 0, remote->length),
			       .remote = remote, .compare_add = 1));
}

static void expect_denied(struct pair pair, enum ibv_wr_opcode opcode, const struct span *remote)
{
	POST(pair.requester, opcode, .local = SPAN(pair.requester->buffer, 0, remote->length),
	     .remote = remote, .compare_add = 1);
	expect_access_refusal(pair);
	buffer_verify(remote->buffer);
}

static void expect_open(struct window *window)
{
	expect_granted(window->pair, IBV_WR_RDMA_WRITE, SPAN(&window->view, START, LENGTH));
	expect_granted(window->pair, IBV_WR_RDMA_READ, SPAN(&window->view, START, LENGTH));
	expect_granted(window->pair, IBV_WR_ATOMIC_FETCH_AND_ADD,
		       SPAN(&window->view, START + LENGTH - 8, 8));
	buffer_verify(window->region);
}

static void expect_closed(struct pair pair, struct buffer *view)
{
	expect_denied(pair, IBV_WR_RDMA_WRITE, SPAN(view, START, 8));
}

static void invalidate_locally(struct window *window)
{
	POST(window->pair.responder, IBV_WR_LOCAL_INV, .immediate = window->mw->rkey);
	CHECK_EQ(expect_send_completion(window->pair.responder, 0, IBV_WC_SUCCESS).opcode,
		 IBV_WC_LOCAL_INV);
}

static void expect_bind_error(struct window *window, ptrdiff_t start, uint64_t length)
{
	post_bind(window, start, length, REMOTE_ACCESS);
	expect_send_completion(window->pair.responder, 0, IBV_WC_MW_BIND_ERR);
	CHECK_EQ(endpoint_state(window->pair.responder), IBV_QPS_ERR);
}

TEST_CASE(grants_its_range)
{
	FOR_EACH(type, types) {
		struct window window = bound_window(*type, REMOTE_ACCESS);

		expect_open(&window);
	}
}

ISOLATED_CASE(zero_based)
{
	struct window window = bound_window(IBV_MW_TYPE_2, REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED);

	expect_open(&window);
	window.view.iova = window.region->iova;
	expect_closed(window.pair, &window.view);
}

ISOLATED_CASE(rest_of_the_region_is_out_of_reach)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	static const ptrdiff_t offsets[] = { START - 1, START + 1 };

	FOR_EACH(type, types) {
		FOR_EACH(opcode, opcodes) {
			FOR_EACH(offset, offsets) {
				/* Even where the region's own key would reach. */
				struct window window = window_open(*type, BINDABLE | REMOTE_ACCESS);

				bind_window(&window, START, LENGTH, REMOTE_ACCESS);
				expect_denied(window.pair, *opcode,
					      SPAN(&window.view, *offset, LENGTH));
			}
		}
	}
}

ISOLATED_CASE(each_right_is_needed)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		unsigned int right;
	} needs[] = {
		{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
		{ IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC },
	};

	FOR_EACH(type, types) {
		FOR_EACH(need, needs) {
			struct window window = window_open(*type, BINDABLE | REMOTE_ACCESS);

			bind_window(&window, START, LENGTH, REMOTE_ACCESS & ~need->right);
			expect_denied(window.pair, need->opcode, SPAN(&window.view, START, 8));
		}
	}
}

ISOLATED_CASE(key_is_not_a_local_key)
{
	struct window window = bound_window(IBV_MW_TYPE_1, REMOTE_ACCESS);

	window.view.lkey = window.view.rkey;
	POST(window.pair.responder, IBV_WR_SEND, .local = SPAN(&window.view, START, 8));
	expect_send_completion(window.pair.responder, 0, IBV_WC_LOC_PROT_ERR);
}

ISOLATED_CASE(type_1_is_tied_to_its_pd)
{
	struct window window = bound_window(IBV_MW_TYPE_1, REMOTE_ACCESS);
	struct endpoint *stranger = endpoint_create(host_with_new_pd(host_b()), OPTIONS());

	expect_closed(pair_connect(endpoint_create(host_a(), OPTIONS()), stranger), &window.view);
	window.pair = pair_open(OPTIONS());
	expect_open(&window);
}

ISOLATED_CASE(type_2_is_tied_to_its_queue_pair)
{
	struct window window = bound_window(IBV_MW_TYPE_2, REMOTE_ACCESS);

	expect_closed(pair_open(OPTIONS()), &window.view);
	expect_open(&window);
}

ISOLATED_CASE(rebinding_withdraws_the_old_key)
{
	FOR_EACH(type, types) {
		struct window window = bound_window(*type, REMOTE_ACCESS);
		struct buffer old = window.view;

		if (*type == IBV_MW_TYPE_2)
			invalidate_locally(&window);
		bind_window(&window, START, LENGTH, REMOTE_ACCESS);
		expect_open(&window);
		expect_closed(window.pair, &old);
	}
}

ISOLATED_CASE(local_invalidate_withdraws_the_key)
{
	struct window window = bound_window(IBV_MW_TYPE_2, REMOTE_ACCESS);

	expect_open(&window);
	invalidate_locally(&window);
	expect_closed(window.pair, &window.view);
}

ISOLATED_CASE(send_with_invalidate_withdraws_the_key)
{
	/* The key travels in a message's only packet, or in its last. */
	static const uint32_t sizes[] = { 0, 64, 3000 };

	FOR_EACH(size, sizes) {
		struct window window = bound_window(IBV_MW_TYPE_2, REMOTE_ACCESS);
		struct pair pair = window.pair;
		const struct span *source = SPAN(pair.requester->buffer, 0, *size);
		const struct span *target = SPAN(pair.responder->buffer, 0, *size);
		struct ibv_wc wc;

		describe("%u bytes", *size);
		post_receive(pair.responder, 0, target);
		POST(pair.requester, IBV_WR_SEND_WITH_INV, .local = source,
		     .immediate = window.mw->rkey);
		CHECK_EQ(expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS).opcode,
			 IBV_WC_SEND);
		wc = expect_receive_completion(pair.responder, 0, IBV_WC_SUCCESS);
		CHECK_EQ(wc.wc_flags & ~IBV_WC_GRH, IBV_WC_WITH_INV);
		CHECK_EQ(wc.invalidated_rkey, window.mw->rkey);
		CHECK_EQ(wc.byte_len, *size);
		model_copy(target, source);
		expect_closed(pair, &window.view);
	}
}

ISOLATED_CASE(peer_of_another_queue_pair_cannot_invalidate)
{
	FOR_EACH(type, types) {
		struct window window = bound_window(*type, REMOTE_ACCESS);
		struct pair other = pair_open(OPTIONS());
		struct ibv_wc wc;

		post_receive(other.responder, 0, NULL);
		POST(other.requester, IBV_WR_SEND_WITH_INV, .immediate = window.mw->rkey);
		WAIT_UNTIL(CHECK_SYS(ibv_poll_cq(other.responder->recv_cq, 1, &wc)));
		CHECK(wc.status != IBV_WC_SUCCESS);
		expect_open(&window);
	}
}

ISOLATED_CASE(deallocation_withdraws_the_key)
{
	FOR_EACH(type, types) {
		struct window window = bound_window(*type, REMOTE_ACCESS);

		CHECK_EQ(ibv_dealloc_mw(window.mw), 0);
		expect_closed(window.pair, &window.view);
		buffer_deregister(window.region);
	}
}

ISOLATED_CASE(bind_needs_the_regions_rights)
{
	/* A window cannot let the peer write where the owner may not. */
	static const unsigned int rights[] = { FULL_ACCESS, IBV_ACCESS_MW_BIND };

	FOR_EACH(type, types) {
		FOR_EACH(access, rights) {
			struct window window = window_open(*type, *access);

			expect_bind_error(&window, START, LENGTH);
			buffer_deregister(window.region);
		}
	}
}

ISOLATED_CASE(bind_must_stay_inside_the_region)
{
	static const struct {
		ptrdiff_t start;
		uint64_t length;
	} ranges[] = { { -1, LENGTH }, { 1, REGION_SIZE }, { START, UINT64_MAX } };

	FOR_EACH(type, types) {
		FOR_EACH(range, ranges) {
			struct window window = window_open(*type, BINDABLE);

			expect_bind_error(&window, range->start, range->length);
		}
	}
}

ISOLATED_CASE(type_2_cannot_be_bound_twice)
{
	struct window window = bound_window(IBV_MW_TYPE_2, REMOTE_ACCESS);

	expect_bind_error(&window, START, LENGTH);
}

TEST_CASE(region_stays_while_a_window_is_bound)
{
	FOR_EACH(type, types) {
		struct window window = bound_window(*type, REMOTE_ACCESS);

		CHECK_EQ(ibv_dereg_mr(window.region->mr), EBUSY);
		expect_open(&window);
		if (*type == IBV_MW_TYPE_1)
			bind_window(&window, START, 0, 0);
		else
			invalidate_locally(&window);
		buffer_deregister(window.region);
	}
}
