/* SPDX-License-Identifier: GPL-2.0 */
/* Posting FLUSH and ATOMIC WRITE, which takes an extended QP. The requests' ID is zero. */
#ifndef PLACEMENT_H
#define PLACEMENT_H

#include "endpoint.h"

void post_flush(struct endpoint *endpoint, const struct span *target, enum ibv_placement_type type,
		enum ibv_selectivity_level level);
void post_atomic_write(struct endpoint *endpoint, const struct span *target, uint64_t value);

#endif /* PLACEMENT_H */
