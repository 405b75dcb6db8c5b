/* SPDX-License-Identifier: GPL-2.0 */
/* Buffers with on-demand paging. The option "region" says "explicit" or "implicit". */
#ifndef PAGING_H
#define PAGING_H

#include "transfer.h"

#define PAGED_ACCESS (FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_ON_DEMAND)

/* Optional arguments are initializers of struct buffer_options. */
#define PAGED_BUFFER(host, size, ...) \
	BUFFER(host, size, .access = PAGED_ACCESS, .implicit = uses_implicit_regions(), __VA_ARGS__)

bool uses_implicit_regions(void);

/* For the option "fd" of a buffer of that size. Its contents outlast their mapping. */
int memory_file(size_t size);

/* A buffer in a memory file, which starts inside a page, and none of whose pages is mapped. */
struct buffer *absent_buffer(const struct host *host, size_t size);

/* Unmaps the pages of a buffer in a memory file, until they are next touched. */
void buffer_page_out(const struct buffer *buffer);

/* Private memory that has never been touched, and gets no huge pages. */
uint8_t *map_untouched(size_t size);

/* Registers that memory, or the whole address space. The buffer has no model. */
struct buffer *register_untouched(const struct host *host, uint8_t *memory, size_t size,
				  unsigned int access);

enum page_state {
	PAGE_ABSENT,
	/* For private memory that was never written, this is the zero page. */
	PAGE_SHARED,
	PAGE_OWNED,
};

enum page_state page_state(const void *address);

#endif /* PAGING_H */
