// SPDX-License-Identifier: GPL-2.0
/* Every operation works on pages that are absent at both ends, wherever in a page it starts. */
#include <stdio.h>
#include <sys/sysinfo.h>

#include "lib/paging.h"
#include "lib/placement.h"
#include "lib/random.h"

#define LONGEST (300 * KIB + 1)
#define SIZE (LONGEST + 2 * PAGE)

/* The buffers start 1000 bytes into a page. */
static const ptrdiff_t offsets[] = { 0, PAGE - 1001, PAGE - 1000 };
static const uint32_t sizes[] = { 1, 2, KIB + 1, PAGE, 3 * PAGE + 5, LONGEST };

static struct pair open_paged(const struct endpoint_options *options, struct ibv_srq *srq)
{
	struct endpoint_options responder = *options;
	struct pair pair;

	responder.srq = srq;
	pair = pair_connect(endpoint_create(host_a(), options),
			    endpoint_create(host_b(), &responder));
	pair.requester->buffer = absent_buffer(host_a(), SIZE);
	pair.responder->buffer = absent_buffer(host_b(), SIZE);
	return pair;
}

static struct ibv_srq *create_srq(void)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 8, .max_sge = 4 } };

	return CHECK_PTR(ibv_create_srq(host_b()->pd, &attr));
}

static void page_out(struct pair pair)
{
	buffer_page_out(pair.requester->buffer);
	buffer_page_out(pair.responder->buffer);
}

static void transfer_absent(struct pair pair, enum ibv_wr_opcode opcode, const struct span *local,
			    const struct span *remote)
{
	spans_scramble(opcode == IBV_WR_RDMA_READ ? remote : local);
	page_out(pair);
	transfer(pair, REQUEST(opcode, .local = local, .remote = remote,
			       .immediate = random_u64()));
}

static void transfer_every_size(struct pair pair, enum ibv_wr_opcode opcode)
{
	FOR_EACH(offset, offsets) {
		FOR_EACH(size, sizes) {
			describe("opcode %d, %u bytes at %td", opcode, *size, *offset);
			transfer_absent(pair, opcode, SPAN(pair.requester->buffer, *offset, *size),
					SPAN(pair.responder->buffer, PAGE - *offset, *size));
		}
	}
	pair_verify(pair);
}

TEST_CASE(rc_send)
{
	transfer_every_size(open_paged(OPTIONS(), NULL), IBV_WR_SEND);
}

TEST_CASE(rc_send_to_srq)
{
	transfer_every_size(open_paged(OPTIONS(), create_srq()), IBV_WR_SEND_WITH_IMM);
}

TEST_CASE(rc_write)
{
	struct pair pair = open_paged(OPTIONS(), NULL);

	transfer_every_size(pair, IBV_WR_RDMA_WRITE);
	transfer_every_size(pair, IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST_CASE(rc_read)
{
	transfer_every_size(open_paged(OPTIONS(), NULL), IBV_WR_RDMA_READ);
}

/* The result's page is absent too, and fetching it must not repeat the operation. */
TEST_CASE(rc_atomics)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	struct pair pair = open_paged(OPTIONS(), NULL);

	FOR_EACH(opcode, opcodes) {
		FOR_EACH(offset, offsets) {
			const struct span *word = SPAN(pair.responder->buffer, *offset & ~7, 8);

			describe("opcode %d at %td", *opcode, *offset);
			page_out(pair);
			transfer(pair, REQUEST(*opcode, .remote = word, .swap = random_u64(),
					       .local = SPAN(pair.requester->buffer, *offset, 8),
					       .compare_add = model_word(word)));
		}
	}
	pair_verify(pair);
}

TEST_CASE(rc_atomic_write)
{
	struct pair pair = open_paged(OPTIONS(.extended = true), NULL);

	FOR_EACH(offset, offsets) {
		const struct span *word = SPAN(pair.responder->buffer, *offset & ~7, 8);
		uint64_t value = random_u64();

		page_out(pair);
		post_atomic_write(pair.requester, word, value);
		expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
		model_store(word, &value, sizeof(value));
		pair_verify(pair);
	}
}

TEST_CASE(rc_flush)
{
	static const enum ibv_selectivity_level levels[] = { IBV_FLUSH_RANGE, IBV_FLUSH_MR };
	struct pair pair = open_paged(OPTIONS(.extended = true,
					      .access = REMOTE_ACCESS | IBV_ACCESS_FLUSH_GLOBAL),
				      NULL);
	const struct span *source = SPAN(pair.requester->buffer, 1, 3 * PAGE);
	const struct span *target = SPAN(pair.responder->buffer, 2, 3 * PAGE);

	FOR_EACH(level, levels) {
		describe("level %d", *level);
		spans_scramble(source);
		page_out(pair);
		POST(pair.requester, IBV_WR_RDMA_WRITE, .local = source, .remote = target,
		     .unsignaled = true);
		/* Most of this is still absent. */
		post_flush(pair.requester, SPAN(target->buffer, 0, SIZE), IBV_FLUSH_GLOBAL, *level);
		expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
		model_copy(target, source);
		pair_verify(pair);
	}
}

TEST_CASE(lists_mix_pinned_and_paged_memory)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_READ };
	struct pair pair = open_paged(OPTIONS(), NULL);
	struct buffer *paged_a = pair.requester->buffer, *pinned_a = BUFFER(host_a(), PAGE);
	struct buffer *paged_b = pair.responder->buffer, *pinned_b = BUFFER(host_b(), PAGE);
	const struct span *local = SPANS({ pinned_a, 0, 100 }, { paged_a, 9 * PAGE, 5000 },
					 { pinned_a, 2000, 100 }, { paged_a, 1, 800 });
	const struct span *receive = SPANS({ paged_b, 5 * PAGE, 10 }, { pinned_b, 3, 990 },
					   { paged_b, 7, 5000 });

	FOR_EACH(opcode, opcodes) {
		describe("opcode %d", *opcode);
		transfer_absent(pair, *opcode, local,
				*opcode == IBV_WR_SEND ? receive : SPAN(paged_b, 11, 6000));
	}
	pair_verify(pair);
}

/* Requests that wait for a page must not be overtaken by those behind them. */
TEST_CASE(order_is_kept)
{
	struct pair pair = open_paged(OPTIONS(), NULL);
	struct buffer *pinned = BUFFER(host_a(), PAGE), *target = pair.responder->buffer;
	const int rounds = 16;

	for (int i = 0; i < rounds; i++) {
		const struct span *absent = SPAN(pair.requester->buffer, 4 * i * PAGE, 2 * PAGE);
		const struct span *under = SPAN(target, 4 * i * PAGE, 2 * PAGE);
		const struct span *present = SPAN(pinned, i, 100);
		const struct span *over = SPAN(target, under->offset + PAGE, 100);

		POST(pair.requester, IBV_WR_RDMA_WRITE, 2 * i, .local = absent, .remote = under);
		POST(pair.requester, IBV_WR_RDMA_WRITE, 2 * i + 1, .local = present, .remote = over);
		model_copy(under, absent);
		model_copy(over, present);
	}
	for (int id = 0; id < 2 * rounds; id++)
		expect_send_completion(pair.requester, id, IBV_WC_SUCCESS);
	pair_verify(pair);
}

/* Nothing resends these, so the responder must keep a packet while it fetches the page. */
TEST_CASE(uc)
{
	struct pair pair = open_paged(OPTIONS(.type = IBV_QPT_UC), NULL);

	transfer_every_size(pair, IBV_WR_SEND);
	transfer_every_size(pair, IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST_CASE(uc_send_to_srq)
{
	transfer_every_size(open_paged(OPTIONS(.type = IBV_QPT_UC), create_srq()), IBV_WR_SEND);
}

static void send_datagrams(struct pair pair)
{
	static const uint32_t lengths[] = { 1, KIB + 1, PAGE };

	FOR_EACH(offset, offsets) {
		FOR_EACH(length, lengths) {
			const struct span *source = SPAN(pair.requester->buffer, *offset, *length);
			struct buffer *inbox = pair.responder->buffer;
			const struct span *header = SPAN(inbox, 8 * PAGE + *offset, GRH_SIZE);
			const struct span *target = SPAN(inbox, *offset, *length);

			describe("%u bytes at %td", *length, *offset);
			spans_scramble(source);
			page_out(pair);
			post_receive(pair.responder, 0, SPANS(*header, *target));
			POST(pair.requester, IBV_WR_SEND, .local = source);
			expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
			CHECK_EQ(expect_receive_completion(pair.responder, 0, IBV_WC_SUCCESS).byte_len,
				 GRH_SIZE + *length);

			/* An IPv4 header ends with the destination, as the GID does. */
			CHECK(!memcmp(inbox->data + header->offset + GRH_SIZE - 4,
				      &host_b()->gid.raw[12], 4));
			spans_scramble(header);
			model_copy(target, source);
			pair_verify(pair);
		}
	}
}

TEST_CASE(ud_send)
{
	send_datagrams(open_paged(OPTIONS(.type = IBV_QPT_UD), NULL));
}

TEST_CASE(ud_send_to_srq)
{
	send_datagrams(open_paged(OPTIONS(.type = IBV_QPT_UD), create_srq()));
}

static long status_kib(const char *name)
{
	FILE *status = CHECK_PTR(fopen("/proc/self/status", "r"));
	char word[64];
	long value;

	do
		CHECK_EQ(fscanf(status, "%63s", word), 1);
	while (strcmp(word, name));
	CHECK_EQ(fscanf(status, "%ld", &value), 1);
	fclose(status);
	return value;
}

TEST_CASE(region_larger_than_memory)
{
	struct endpoint *requester = pair_open(OPTIONS()).requester;
	const struct span *source = SPAN(requester->buffer, 0, 2 * PAGE);
	size_t size = 4 * get_phys_pages() * PAGE;
	long pinned = status_kib("VmPin:"), resident = status_kib("RssAnon:");
	struct buffer *region = register_untouched(host_b(), map_untouched(size), size,
						   PAGED_ACCESS);
	const size_t places[] = { 1, size / 2 - 1, size - source->length };

	FOR_EACH(place, places) {
		describe("offset %zu", *place);
		spans_scramble(source);
		POST(requester, IBV_WR_RDMA_WRITE, .local = source,
		     .remote = SPAN(region, *place, source->length));
		expect_send_completion(requester, 0, IBV_WC_SUCCESS);
		CHECK(!memcmp(region->data + *place, requester->buffer->model, source->length));
	}
	CHECK_EQ(status_kib("VmPin:"), pinned);
	CHECK_LE(status_kib("RssAnon:") - resident, 16 * KIB);
	buffer_deregister(region);
}
