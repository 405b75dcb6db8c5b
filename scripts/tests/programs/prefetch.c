// SPDX-License-Identifier: GPL-2.0
/* Prefetching, through the ioctl itself: the provider has ibv_advise_mr() only from rdma-core 59. */
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "lib/paging.h"

#define PAGES 40
#define SIZE (PAGES * PAGE)
#define FOR_READING IBV_ADVISE_MR_ADVICE_PREFETCH
#define FOR_WRITING IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE
#define WITHOUT_FAULTS IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT
#define AND_WAIT IBV_ADVISE_MR_FLAG_FLUSH

static const uint32_t modes[] = { AND_WAIT, 0 };

static struct ib_uverbs_attr attribute(uint16_t id, uint16_t length, uint64_t data)
{
	return (struct ib_uverbs_attr){
		.attr_id = id, .len = length, .flags = UVERBS_ATTR_F_MANDATORY, .data = data,
	};
}

/* On host B. Returns zero or an error number. */
static int advise(uint64_t advice, uint32_t flags, const struct span *spans)
{
	struct ibv_sge sges[MAX_SGE];
	struct {
		struct ib_uverbs_ioctl_hdr header;
		struct ib_uverbs_attr attributes[4];
	} call = {
		.header = {
			.length = sizeof(call),
			.object_id = UVERBS_OBJECT_MR,
			.method_id = UVERBS_METHOD_ADVISE_MR,
			.num_attrs = ARRAY_SIZE(call.attributes),
			.driver_id = RDMA_DRIVER_RXE,
		},
		.attributes = {
			attribute(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, 0, host_b()->pd->handle),
			attribute(UVERBS_ATTR_ADVISE_MR_ADVICE, sizeof(advice), advice),
			attribute(UVERBS_ATTR_ADVISE_MR_FLAGS, sizeof(flags), flags),
			attribute(UVERBS_ATTR_ADVISE_MR_SGE_LIST,
				  fill_sges(sges, spans) * sizeof(sges[0]), (uintptr_t)sges),
		},
	};

	return ioctl(host_b()->context->cmd_fd, RDMA_VERBS_IOCTL, &call) ? errno : 0;
}

static struct buffer *untouched_region(unsigned int access)
{
	return register_untouched(host_b(), map_untouched(SIZE), SIZE, access);
}

static bool pages_are(const struct buffer *region, int first, int end, enum page_state state)
{
	for (int page = first; page < end; page++)
		if (page_state(region->data + page * PAGE) != state)
			return false;
	return true;
}

static void expect_usable(struct buffer *region)
{
	struct endpoint *requester = pair_open(OPTIONS(.buffer_size = SIZE)).requester;

	POST(requester, IBV_WR_RDMA_WRITE, .local = SPAN(requester->buffer, 0, SIZE),
	     .remote = SPAN(region, 0, SIZE));
	expect_send_completion(requester, 0, IBV_WC_SUCCESS);
	CHECK(!memcmp(region->data, requester->buffer->model, SIZE));
}

static void prefetch_ranges(uint64_t advice, enum page_state expected)
{
	FOR_EACH(mode, modes) {
		struct buffer *one = untouched_region(PAGED_ACCESS);
		struct buffer *other = untouched_region(PAGED_ACCESS);

		describe("flags %u", *mode);
		CHECK_EQ(advise(advice, *mode, SPANS({ one, 2 * PAGE - 1, 2 },
						     { other, 5, SIZE - 5 })), 0);
		if (*mode != AND_WAIT)
			WAIT_UNTIL(pages_are(one, 1, 3, expected) &&
				   pages_are(other, 0, PAGES, expected));
		CHECK(pages_are(one, 1, 3, expected));
		CHECK(pages_are(other, 0, PAGES, expected));
		CHECK(pages_are(one, 0, 1, PAGE_ABSENT));
		CHECK(pages_are(one, 3, PAGES, PAGE_ABSENT));
		expect_usable(one);
	}
}

TEST_CASE(for_reading)
{
	prefetch_ranges(FOR_READING, PAGE_SHARED);
}

TEST_CASE(for_writing)
{
	prefetch_ranges(FOR_WRITING, PAGE_OWNED);
}

TEST_CASE(without_faults)
{
	FOR_EACH(mode, modes) {
		struct buffer *region = untouched_region(PAGED_ACCESS);

		describe("flags %u", *mode);
		memset(region->data, 1, 3 * PAGE);
		CHECK_EQ(advise(WITHOUT_FAULTS, *mode, SPAN(region, 0, SIZE)), 0);
		sleep_ms(QUIET_MS);
		CHECK(pages_are(region, 3, PAGES, PAGE_ABSENT));
		expect_usable(region);
	}
}

TEST_CASE(read_only_region)
{
	struct buffer *region = untouched_region(IBV_ACCESS_ON_DEMAND);

	FOR_EACH(mode, modes)
		CHECK_EQ(advise(FOR_WRITING, *mode, SPAN(region, 0, SIZE)), EPERM);
	CHECK(pages_are(region, 0, PAGES, PAGE_ABSENT));
	CHECK_EQ(advise(FOR_READING, AND_WAIT, SPAN(region, 0, SIZE)), 0);
	CHECK(pages_are(region, 0, PAGES, PAGE_SHARED));
}

TEST_CASE(unknown_advice_and_flags)
{
	const struct span *whole = SPAN(untouched_region(PAGED_ACCESS), 0, SIZE);

	CHECK_EQ(advise(WITHOUT_FAULTS + 1, AND_WAIT, whole), EOPNOTSUPP);
	CHECK_EQ(advise(FOR_READING, AND_WAIT << 1, whole), EINVAL);
	CHECK(pages_are(whole->buffer, 0, PAGES, PAGE_ABSENT));
}

TEST_CASE(unsuitable_keys)
{
	struct buffer *stale = untouched_region(PAGED_ACCESS);
	struct buffer *pinned = BUFFER(host_b(), SIZE);
	struct buffer *foreign = register_untouched(host_with_new_pd(host_b()), stale->data, SIZE,
						    PAGED_ACCESS);

	buffer_deregister(stale);
	FOR_EACH(mode, modes) {
		describe("flags %u", *mode);
		CHECK_EQ(advise(FOR_WRITING, *mode, SPAN(stale, 0, SIZE)), ENOENT);
		CHECK_EQ(advise(FOR_WRITING, *mode, SPAN(pinned, 0, SIZE)), EINVAL);
		CHECK_EQ(advise(FOR_WRITING, *mode, SPAN(foreign, 0, SIZE)), EPERM);
	}
	CHECK(pages_are(stale, 0, PAGES, PAGE_ABSENT));
}

TEST_CASE(memory_out_of_reach)
{
	struct buffer *region = register_untouched(host_b(), map_untouched(SIZE + PAGE), SIZE,
						   PAGED_ACCESS);

	if (!uses_implicit_regions()) {
		CHECK_EQ(advise(FOR_WRITING, AND_WAIT, SPAN(region, 1, SIZE)), EFAULT);
		CHECK_EQ(page_state(region->data + SIZE), PAGE_ABSENT);
	}
	CHECK_SYS(mprotect(region->data, PAGE, PROT_READ));
	CHECK_EQ(advise(FOR_WRITING, AND_WAIT, SPAN(region, 0, PAGE)), EFAULT);
	CHECK_SYS(munmap(region->data + PAGE, PAGE));
	CHECK_EQ(advise(FOR_READING, AND_WAIT, SPAN(region, PAGE, PAGE)), EFAULT);
	/* Nobody is left to hear of a failure in the background. */
	CHECK_EQ(advise(FOR_READING, 0, SPAN(region, PAGE, PAGE)), 0);
}

TEST_CASE(deregistered_while_pending)
{
	const size_t size = 8 * MIB;

	for (int round = 0; round < 8; round++) {
		struct buffer *region = register_untouched(host_b(), map_untouched(size), size,
							   PAGED_ACCESS);

		for (size_t offset = 0; offset < size; offset += MIB)
			CHECK_EQ(advise(FOR_WRITING, 0, SPAN(region, offset, MIB)), 0);
		/* The last is left to the end of the process. */
		if (round < 7) {
			buffer_deregister(region);
			CHECK_SYS(munmap(region->data, size));
		}
	}
}
