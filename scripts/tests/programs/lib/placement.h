/* SPDX-License-Identifier: GPL-2.0 */
/* FLUSH and ATOMIC WRITE, which take an extended QP. The requests' ID is zero. */
#ifndef PLACEMENT_H
#define PLACEMENT_H

#include "endpoint.h"

void post_flush(struct endpoint *endpoint, const struct span *target, enum ibv_placement_type type,
		enum ibv_selectivity_level level);
void post_atomic_write(struct endpoint *endpoint, const struct span *target, uint64_t value);

/* At each level, a FLUSH completes after the WRITE before it. */
void check_write_and_flush(struct pair pair, struct buffer *region, size_t size,
			   enum ibv_placement_type type);

#endif /* PLACEMENT_H */
