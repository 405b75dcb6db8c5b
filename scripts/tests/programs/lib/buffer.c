// SPDX-License-Identifier: GPL-2.0
#include "buffer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "random.h"

#define GUARD 256

static uint8_t *allocate_guarded(size_t size, size_t page_offset, int fd)
{
	int kind = fd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
	uint8_t *pages = mmap(NULL, PAGE + page_offset + size + GUARD, PROT_READ | PROT_WRITE,
			      kind | MAP_POPULATE, fd ?: -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages + PAGE + page_offset;
}

struct buffer *buffer_create(const struct host *host, size_t size,
			     const struct buffer_options *options)
{
	struct buffer *buffer = CHECK_PTR(malloc(sizeof(*buffer)));

	buffer->size = size;
	buffer->data = allocate_guarded(size, options->page_offset, options->fd);
	buffer->model = allocate_guarded(size, options->page_offset, 0);
	spans_scramble(SPAN(buffer, -GUARD, size + 2 * GUARD));

	buffer->iova = options->iova ?: (uintptr_t)buffer->data;
	if (options->implicit)
		buffer->mr = CHECK_PTR(ibv_reg_mr(host->pd, NULL, SIZE_MAX, options->access));
	else
		buffer->mr = CHECK_PTR(ibv_reg_mr_iova2(host->pd, buffer->data, size, buffer->iova,
							options->access));
	buffer->lkey = buffer->mr->lkey;
	buffer->rkey = buffer->mr->rkey;
	return buffer;
}

void buffer_deregister(struct buffer *buffer)
{
	CHECK_EQ(ibv_dereg_mr(buffer->mr), 0);
	buffer->mr = NULL;
}

static void verify_with_guards(const struct buffer *buffer, ptrdiff_t offset, size_t length)
{
	ptrdiff_t start = offset - GUARD, end = offset + length + GUARD;

	if (!memcmp(buffer->data + start, buffer->model + start, end - start))
		return;
	for (ptrdiff_t at = start; at < end; at++)
		if (buffer->data[at] != buffer->model[at])
			fail_with(WRONG_BYTE, "byte %td is %#x, expected %#x (checking %zu bytes from %td)",
				  at, buffer->data[at], buffer->model[at], length, offset);
	fail_with(WRONG_BYTE, "the %zu bytes from %td were still changing", length, offset);
}

void buffer_verify(const struct buffer *buffer)
{
	verify_with_guards(buffer, 0, buffer->size);
}

size_t spans_length(const struct span *spans)
{
	size_t length = 0;

	FOR_EACH_SPAN(span, spans)
		length += span->length;
	return length;
}

void spans_scramble(const struct span *spans)
{
	FOR_EACH_SPAN(span, spans) {
		uint8_t *model = span->buffer->model + span->offset;

		random_fill(model, span->length);
		memcpy(span->buffer->data + span->offset, model, span->length);
	}
}

void spans_verify(const struct span *spans)
{
	FOR_EACH_SPAN(span, spans)
		verify_with_guards(span->buffer, span->offset, span->length);
}

static void model_store_at(const struct span *target, size_t skip, const uint8_t *bytes,
			   size_t length)
{
	FOR_EACH_SPAN(span, target) {
		size_t skipped = MIN(skip, span->length);
		size_t stored = MIN(length, span->length - skipped);

		memcpy(span->buffer->model + span->offset + skipped, bytes, stored);
		skip -= skipped;
		bytes += stored;
		length -= stored;
	}
	CHECK_EQ(length, 0);
}

void model_store(const struct span *target, const void *bytes, size_t length)
{
	model_store_at(target, 0, bytes, length);
}

void model_copy(const struct span *target, const struct span *source)
{
	size_t copied = 0;

	FOR_EACH_SPAN(span, source) {
		model_store_at(target, copied, span->buffer->model + span->offset, span->length);
		copied += span->length;
	}
}

uint64_t model_word(const struct span *word)
{
	uint64_t value;

	memcpy(&value, word->buffer->model + word->offset, sizeof(value));
	return value;
}

uint64_t model_fetch_add(const struct span *word, uint64_t addend)
{
	uint64_t original = model_word(word), sum = original + addend;

	model_store(word, &sum, sizeof(sum));
	return original;
}
