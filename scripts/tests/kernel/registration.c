// SPDX-License-Identifier: GPL-2.0
/* Fast registration reaches exactly the listed bytes, until its key is invalidated. */
#include <linux/random.h>
#include <linux/scatterlist.h>

#include "endpoint.h"

#define SEGMENTS 3

/* Part of the responder's buffer, whose pieces are in descending order with a gap between. */
struct region {
	struct pair pair;
	struct ib_mr *mr;
	struct scatterlist list[SEGMENTS];
	/* What the whole buffer should hold. */
	u8 *model;
};

static void region_open(struct region *region)
{
	region->pair = pair_open(OPTIONS(.context = IB_POLL_WORKQUEUE));
	region->mr = CHECK_PTR(ib_alloc_mr(host_b.pd, IB_MR_TYPE_MEM_REG, BUFFER_SIZE / PAGE_SIZE));
	region->model = CHECK_PTR(kmemdup(region->pair.responder->buffer, BUFFER_SIZE, GFP_KERNEL));
}

static void region_close(struct region *region)
{
	CHECK(!memcmp(region->pair.responder->buffer, region->model, BUFFER_SIZE));
	pair_close(region->pair);
	CHECK_EQ(ib_dereg_mr(region->mr), 0);
	kfree(region->model);
}

static void post_registration(struct endpoint *owner, struct ib_mr *mr, int access)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .mr = mr, .access = access };

	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	wr.key = mr->rkey;
	execute(owner, &wr.wr, IB_WC_SUCCESS);
}

/* The first piece starts "lead" bytes into its page, and the last ends inside its own. */
static void region_map(struct region *region, u32 page_size, u32 lead)
{
	u8 *buffer = region->pair.responder->buffer;

	sg_init_table(region->list, SEGMENTS);
	sg_set_buf(&region->list[0], buffer + 3 * page_size + lead, page_size - lead);
	sg_set_buf(&region->list[1], buffer + page_size, page_size);
	sg_set_buf(&region->list[2], buffer, page_size - 77);
	CHECK_EQ(ib_dma_map_sg(host_b.device, region->list, SEGMENTS, DMA_BIDIRECTIONAL), SEGMENTS);
	CHECK_EQ(ib_map_mr_sg(region->mr, region->list, SEGMENTS, NULL, page_size), SEGMENTS);
	CHECK_EQ(region->mr->length, 3 * page_size - lead - 77);
}

static void region_register(struct region *region)
{
	post_registration(region->pair.responder, region->mr, IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
}

static void region_invalidate(struct region *region)
{
	struct ib_send_wr wr = { .opcode = IB_WR_LOCAL_INV, .ex.invalidate_rkey = region->mr->rkey };

	execute(region->pair.responder, &wr, IB_WC_SUCCESS);
}

/* Between the start of the requester's buffer and the remote address. */
static void access_remote(struct pair pair, enum ib_wr_opcode opcode, u32 key, u64 address,
			  u32 length, enum ib_wc_status status)
{
	struct ib_sge sge = local_sge(pair.requester, pair.requester->buffer, length);
	struct ib_rdma_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = address,
		.rkey = key,
	};

	execute(pair.requester, &wr.wr, status);
}

static u8 *model_byte(struct region *region, u32 offset)
{
	struct scatterlist *piece = region->list;

	for (; offset >= piece->length; piece++)
		offset -= piece->length;
	return region->model + ((u8 *)sg_virt(piece) - region->pair.responder->buffer) + offset;
}

/* Writes from the offset to the end, and reads it all back. */
static void expect_open(struct region *region, u32 offset)
{
	struct ib_mr *mr = region->mr;
	u8 *local = region->pair.requester->buffer;

	get_random_bytes(local, mr->length);
	access_remote(region->pair, IB_WR_RDMA_WRITE, mr->rkey, mr->iova + offset,
		      mr->length - offset, IB_WC_SUCCESS);
	for (u32 at = offset; at < mr->length; at++)
		*model_byte(region, at) = local[at - offset];
	CHECK(!memcmp(region->pair.responder->buffer, region->model, BUFFER_SIZE));

	memset(local, 0, mr->length);
	access_remote(region->pair, IB_WR_RDMA_READ, mr->rkey, mr->iova, mr->length, IB_WC_SUCCESS);
	for (u32 at = 0; at < mr->length; at++)
		CHECK_EQ(local[at], *model_byte(region, at));
}

static void expect_closed(struct region *region, u32 key, u64 address, u32 length)
{
	access_remote(region->pair, IB_WR_RDMA_WRITE, key, address, length, IB_WC_REM_ACCESS_ERR);
}

TEST_CASE(page_sizes_and_unaligned_starts)
{
	static const u32 page_sizes[] = { SZ_4K, SZ_8K, SZ_64K };
	struct region region;

	region_open(&region);
	FOR_EACH(page_size, page_sizes) {
		/* In the larger pages, also beyond the first of the CPU's. */
		const u32 leads[] = { 0, 1, *page_size / 2 + 513, *page_size - 1 };

		CHECK(host_b.device->attrs.page_size_cap & *page_size);
		FOR_EACH(lead, leads) {
			describe("pages of %u bytes, starting %u bytes in", *page_size, *lead);
			region_map(&region, *page_size, *lead);
			region_register(&region);
			expect_open(&region, *lead % 2 ? 0 : *page_size + 3);
			region_invalidate(&region);
		}
	}
	region_close(&region);
}

/* As NFS does, which puts a number of its own in the upper half. */
TEST_CASE(address_changed_after_mapping)
{
	struct region region;

	region_open(&region);
	region_map(&region, SZ_8K, 5000);
	region.mr->iova = 0x1234ULL << 32 | lower_32_bits(region.mr->iova);
	region_register(&region);
	expect_open(&region, 1);
	region_close(&region);
}

static void region_open_registered(struct region *region)
{
	region_open(region);
	region_map(region, SZ_8K, 5000);
	region_register(region);
	expect_open(region, 0);
}

TEST_CASE(rest_of_a_page_is_out_of_reach)
{
	for (int shift = -1; shift <= 1; shift += 2) {
		struct region region;

		region_open_registered(&region);
		expect_closed(&region, region.mr->rkey, region.mr->iova + shift, region.mr->length);
		region_close(&region);
	}
}

TEST_CASE(local_invalidate_withdraws_the_key)
{
	struct region region;

	region_open_registered(&region);
	region_invalidate(&region);
	expect_closed(&region, region.mr->rkey, region.mr->iova, 8);
	region_close(&region);
}

TEST_CASE(registering_again_withdraws_the_old_key)
{
	struct region region;
	u32 old;

	region_open_registered(&region);
	old = region.mr->rkey;
	region_invalidate(&region);
	region_register(&region);
	expect_open(&region, 0);
	expect_closed(&region, old, region.mr->iova, 8);
	region_close(&region);
}

TEST_CASE(send_with_invalidate_withdraws_the_key)
{
	struct ib_send_wr wr = { .opcode = IB_WR_SEND_WITH_INV };
	static struct outcome received;
	struct endpoint *owner;
	struct region region;

	region_open_registered(&region);
	owner = region.pair.responder;
	wr.ex.invalidate_rkey = region.mr->rkey;
	CHECK_EQ(post_receive(owner, local_sge(owner, owner->buffer, 8), &received), 0);
	execute(region.pair.requester, &wr, IB_WC_SUCCESS);
	expect_outcome(owner, &received, IB_WC_SUCCESS);
	CHECK(received.wc.wc_flags & IB_WC_WITH_INVALIDATE);
	CHECK_EQ(received.wc.ex.invalidate_rkey, region.mr->rkey);
	expect_closed(&region, region.mr->rkey, region.mr->iova, 8);
	region_close(&region);
}

/* The list goes round the responder's buffer, backwards, as often as it must. */
TEST_CASE(longest_page_list)
{
	const u32 most = host_b.device->attrs.max_fast_reg_page_list_len;
	struct scatterlist *list = CHECK_PTR(kcalloc(most + 1, sizeof(*list), GFP_KERNEL));
	struct ib_mr *mr = CHECK_PTR(ib_alloc_mr(host_b.pd, IB_MR_TYPE_MEM_REG, most));
	struct pair pair = pair_open(OPTIONS(.context = IB_POLL_DIRECT));

	CHECK(most >= 512);
	sg_init_table(list, most + 1);
	for (u32 i = 0; i <= most; i++)
		sg_set_buf(&list[i], pair.responder->buffer + (most - i) * PAGE_SIZE % BUFFER_SIZE,
			   PAGE_SIZE);
	CHECK_EQ(ib_dma_map_sg(host_b.device, list, most + 1, DMA_BIDIRECTIONAL), most + 1);
	CHECK_EQ(ib_map_mr_sg(mr, list, most + 1, NULL, PAGE_SIZE), most);
	post_registration(pair.responder, mr, IB_ACCESS_REMOTE_READ);
	access_remote(pair, IB_WR_RDMA_READ, mr->rkey, mr->iova + (most - 1) * PAGE_SIZE, PAGE_SIZE,
		      IB_WC_SUCCESS);
	CHECK(!memcmp(pair.requester->buffer, sg_virt(&list[most - 1]), PAGE_SIZE));

	describe("asking for a longer one");
	CHECK_EQ(PTR_ERR(ib_alloc_mr(host_b.pd, IB_MR_TYPE_MEM_REG, most + 1)), -EINVAL);
	pair_close(pair);
	CHECK_EQ(ib_dereg_mr(mr), 0);
	kfree(list);
}
