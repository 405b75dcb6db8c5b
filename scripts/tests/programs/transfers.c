// SPDX-License-Identifier: GPL-2.0
/* Every RC operation moves exactly the right bytes, at sizes around each boundary. */
#include "lib/random.h"
#include "lib/transfer.h"

#define READ_SPLIT_PACKETS 128
#define WINDOW_PACKETS 256

static const enum ibv_wr_opcode data_opcodes[] = {
	IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ,
};

static void transfer_at(struct pair pair, enum ibv_wr_opcode opcode, size_t local_offset,
			size_t remote_offset, uint32_t size)
{
	describe("opcode %d, MTU %u, %u bytes, local offset %zu, remote offset %zu", opcode,
		 mtu_bytes(pair.requester->options.mtu), size, local_offset, remote_offset);
	transfer_fresh(pair, opcode, 0, SPAN(pair.requester->buffer, local_offset, size),
		       SPAN(pair.responder->buffer, remote_offset, size));
}

static void transfer_around_boundaries(struct pair pair, enum ibv_wr_opcode opcode)
{
	uint32_t mtu = mtu_bytes(pair.requester->options.mtu);
	const uint32_t boundaries[] = {
		1, 4, mtu, 2 * mtu, 3 * mtu, PAGE, 32 * KIB, 64 * KIB, READ_SPLIT_PACKETS * mtu,
		WINDOW_PACKETS * mtu,
	};

	FOR_EACH(boundary, boundaries)
		for (uint32_t size = *boundary - 1; size <= *boundary + 1; size++)
			transfer_at(pair, opcode, 0, 0, size);
	pair_verify(pair);
}

static void transfer_at_every_mtu(enum ibv_wr_opcode opcode)
{
	struct pair pair = pair_create(OPTIONS(.buffer_size = WINDOW_PACKETS * 4 * KIB + 1));

	CHECK_EQ(host_port_attr(host_a()).active_mtu, IBV_MTU_4096);
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		pair.requester->options.mtu = mtu;
		pair.responder->options.mtu = mtu;
		pair_reconnect(pair);
		transfer_around_boundaries(pair, opcode);
	}
}

TEST_CASE(send_sizes)
{
	transfer_at_every_mtu(IBV_WR_SEND);
}

TEST_CASE(send_with_immediate_sizes)
{
	transfer_at_every_mtu(IBV_WR_SEND_WITH_IMM);
}

TEST_CASE(write_sizes)
{
	transfer_at_every_mtu(IBV_WR_RDMA_WRITE);
}

TEST_CASE(write_with_immediate_sizes)
{
	transfer_at_every_mtu(IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST_CASE(read_sizes)
{
	transfer_at_every_mtu(IBV_WR_RDMA_READ);
}

TEST_CASE(several_mebibytes)
{
	const uint32_t size = 3 * MIB + 5;
	struct pair pair = pair_open(OPTIONS(.buffer_size = size + PAGE));

	transfer_at(pair, IBV_WR_SEND, 1, 2, size);
	transfer_at(pair, IBV_WR_RDMA_WRITE, 3, 0, size);
	transfer_at(pair, IBV_WR_RDMA_READ, 0, 7, size);
}

TEST_CASE(two_queue_pairs_of_one_device)
{
	const struct endpoint_options *options = OPTIONS(.buffer_size = WINDOW_PACKETS * KIB + 1);
	struct pair pair = pair_connect(endpoint_create(host_a(), options),
					endpoint_create(host_a(), options));

	FOR_EACH(opcode, data_opcodes)
		transfer_around_boundaries(pair, *opcode);
}

TEST_CASE(unaligned_buffers)
{
	static const size_t offsets[] = { 1, 7, 62, PAGE - 1 };
	struct pair pair = pair_open(OPTIONS());

	FOR_EACH(opcode, data_opcodes) {
		FOR_EACH(local, offsets) {
			FOR_EACH(remote, offsets) {
				transfer_at(pair, *opcode, *local, *remote, 2);
				transfer_at(pair, *opcode, *local, *remote, 2 * PAGE + 3);
			}
		}
	}
	pair_verify(pair);
}

/* From the first byte of each region to its last, and then in the middle. */
static void transfer_between_regions(const struct buffer_options *local_options,
				     const struct buffer_options *remote_options)
{
	const uint32_t size = 3 * PAGE + 11;
	struct pair pair = pair_open(OPTIONS());

	pair.requester->buffer = buffer_create(host_a(), size, local_options);
	pair.responder->buffer = buffer_create(host_b(), size, remote_options);
	FOR_EACH(opcode, data_opcodes) {
		transfer_at(pair, *opcode, 0, 0, size);
		transfer_at(pair, *opcode, PAGE + 1, 5, PAGE);
	}
	pair_verify(pair);
}

TEST_CASE(regions_that_start_inside_a_page)
{
	transfer_between_regions(&(struct buffer_options){ FULL_ACCESS, .page_offset = 1 },
				 &(struct buffer_options){ FULL_ACCESS, .page_offset = PAGE - 3 });
}

TEST_CASE(iova_differs_from_address)
{
	/* ib_core wants the same offset into the page in both. */
	struct buffer_options low = { FULL_ACCESS, .page_offset = 0x123, .iova = 0x5123 };
	struct buffer_options high = { FULL_ACCESS, .page_offset = 0x18, .iova = 0xfedcba9876543018 };

	transfer_between_regions(&low, &high);
}

#define SGE_SLOT_SIZE (2 * KIB)

/* Lays MAX_SGE spans of random lengths, some empty, over two regions in descending order. */
static void scatter(struct span spans[MAX_SGE + 1], struct buffer *const regions[2])
{
	for (int i = 0; i < MAX_SGE; i++) {
		spans[i] = (struct span){
			.buffer = regions[random_below(2)],
			.offset = (MAX_SGE - 1 - i) * SGE_SLOT_SIZE + random_below(64),
			.length = random_below(4) ? random_below(SGE_SLOT_SIZE - 64) : 0,
		};
	}
	spans[MAX_SGE] = (struct span){ 0 };
}

static void transfer_scattered(bool extended)
{
	const size_t size = MAX_SGE * SGE_SLOT_SIZE;
	struct pair pair = pair_open(OPTIONS(.cap.max_send_sge = MAX_SGE,
					     .cap.max_recv_sge = MAX_SGE, .buffer_size = size,
					     .extended = extended));
	struct buffer *const local_regions[] = { pair.requester->buffer, BUFFER(host_a(), size) };
	struct buffer *const remote_regions[] = { pair.responder->buffer, BUFFER(host_b(), size) };
	struct span local[MAX_SGE + 1], receive[MAX_SGE + 1];

	for (int count = 1; count <= MAX_SGE; count++) {
		FOR_EACH(opcode, data_opcodes) {
			const struct span *gather = local + MAX_SGE - count;

			describe("opcode %d, %d SGEs", *opcode, count);
			do {
				scatter(local, local_regions);
				scatter(receive, remote_regions);
			} while (spans_length(receive) < spans_length(gather));
			transfer_fresh(pair, *opcode, 0, gather, is_send(*opcode) ? receive :
				       SPAN(remote_regions[0], 3, spans_length(gather)));
		}
	}
	pair_verify(pair);
	buffer_verify(local_regions[1]);
	buffer_verify(remote_regions[1]);
}

TEST_CASE(scatter_gather)
{
	transfer_scattered(false);
}

/* Here the provider adds up the lengths wrongly, so the driver must go by the SGEs. */
TEST_CASE(scatter_gather_through_extended_interface)
{
	transfer_scattered(true);
}

/* At an MTU of 256, inline data may need two packets. Its key must be ignored. */
static struct pair open_for_inline_data(bool extended)
{
	struct pair pair = pair_open(OPTIONS(.cap.max_inline_data = MAX_INLINE, .mtu = IBV_MTU_256,
					     .extended = extended));

	buffer_deregister(pair.requester->buffer);
	return pair;
}

static void transfer_inline(struct pair pair)
{
	static const uint32_t sizes[] = { 0, 1, 3, 16, 17, 255, 256, 257, 511, MAX_INLINE };

	FOR_EACH(opcode, data_opcodes) {
		if (*opcode == IBV_WR_RDMA_READ)
			continue;
		FOR_EACH(size, sizes) {
			describe("opcode %d, %u bytes", *opcode, *size);
			transfer_fresh(pair, *opcode, IBV_SEND_INLINE,
				       SPAN(pair.requester->buffer, 1, *size),
				       SPAN(pair.responder->buffer, 2, *size));
		}
	}
}

TEST_CASE(inline_data)
{
	struct pair pair = open_for_inline_data(false);
	struct buffer *source = pair.requester->buffer;

	transfer_inline(pair);
	describe("gathered from three places");
	transfer_fresh(pair, IBV_WR_SEND, IBV_SEND_INLINE,
		       SPANS({ source, 900, 300 }, { source, 0, 0 }, { source, 7, 45 }),
		       SPAN(pair.responder->buffer, 0, KIB));
}

TEST_CASE(inline_data_through_extended_interface)
{
	transfer_inline(open_for_inline_data(true));
}

TEST_CASE(empty_messages_need_no_keys)
{
	struct pair pair = pair_open(OPTIONS());

	FOR_EACH(opcode, data_opcodes) {
		describe("opcode %d", *opcode);
		transfer_fresh(pair, *opcode, 0, NULL, NULL);
	}
	pair_verify(pair);
}

TEST_CASE(compare_and_swap)
{
	struct pair pair = pair_open(OPTIONS());
	const struct span *result = SPAN(pair.requester->buffer, PAGE - 3, 8);
	const struct span *word = SPAN(pair.responder->buffer, PAGE - 8, 8);
	/* What sets the compared value apart from the word: a miss in either half must not swap. */
	static const uint64_t differences[] = { 0, 1, 1ULL << 63, 0 };

	FOR_EACH(difference, differences)
		transfer(pair, REQUEST(IBV_WR_ATOMIC_CMP_AND_SWP, .local = result, .remote = word,
				       .compare_add = model_word(word) ^ *difference,
				       .swap = random_u64()));
}

TEST_CASE(fetch_and_add)
{
	static const uint64_t addends[] = { 0, 1, UINT32_MAX, UINT64_MAX, 0x0102030405060708 };
	struct pair pair = pair_open(OPTIONS());
	struct buffer *remote = pair.responder->buffer;

	FOR_EACH(addend, addends)
		transfer(pair, REQUEST(IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = *addend,
				       .local = SPAN(pair.requester->buffer, 8, 8),
				       .remote = SPAN(remote, remote->size - 8, 8)));
}
