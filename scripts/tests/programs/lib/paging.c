// SPDX-License-Identifier: GPL-2.0
#include "paging.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_EXCLUSIVE (1ULL << 56)

bool uses_implicit_regions(void)
{
	return !strcmp(case_option("region"), "implicit");
}

int memory_file(size_t size)
{
	int fd = CHECK_SYS(memfd_create("buffer", 0));

	CHECK_SYS(ftruncate(fd, size + 3 * PAGE));
	return fd;
}

struct buffer *absent_buffer(const struct host *host, size_t size)
{
	struct buffer *buffer = PAGED_BUFFER(host, size, .fd = memory_file(size),
					     .page_offset = 1000);

	buffer_page_out(buffer);
	CHECK_EQ(page_state(buffer->data), PAGE_ABSENT);
	return buffer;
}

void buffer_page_out(const struct buffer *buffer)
{
	size_t lead = (uintptr_t)buffer->data % PAGE;

	CHECK_SYS(madvise(buffer->data - lead, lead + buffer->size, MADV_DONTNEED));
}

uint8_t *map_untouched(size_t size)
{
	uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(memory != MAP_FAILED);
	CHECK_SYS(madvise(memory, size, MADV_NOHUGEPAGE));
	return memory;
}

struct buffer *register_untouched(const struct host *host, uint8_t *memory, size_t size,
				  unsigned int access)
{
	struct buffer *buffer = CHECK_PTR(malloc(sizeof(*buffer)));
	bool implicit = uses_implicit_regions();
	struct ibv_mr *mr = CHECK_PTR(ibv_reg_mr(host->pd, implicit ? NULL : memory,
						 implicit ? SIZE_MAX : size, access));

	*buffer = (struct buffer){
		.data = memory, .size = size, .mr = mr,
		.iova = (uintptr_t)memory, .lkey = mr->lkey, .rkey = mr->rkey,
	};
	return buffer;
}

enum page_state page_state(const void *address)
{
	static int pagemap;
	uint64_t entry;

	if (!pagemap)
		pagemap = CHECK_SYS(open("/proc/self/pagemap", O_RDONLY));
	CHECK_EQ(pread(pagemap, &entry, sizeof(entry), (uintptr_t)address / PAGE * sizeof(entry)),
		 sizeof(entry));
	if (!(entry & PAGEMAP_PRESENT))
		return PAGE_ABSENT;
	return entry & PAGEMAP_EXCLUSIVE ? PAGE_OWNED : PAGE_SHARED;
}
