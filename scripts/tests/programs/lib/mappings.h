/* SPDX-License-Identifier: GPL-2.0 */
/* The rings that a process shares with the driver, behind the provider's back. */
#ifndef MAPPINGS_H
#define MAPPINGS_H

#include <infiniband/verbs.h>
#include <rdma/rdma_user_rxe.h>

#define MAX_MAPPINGS 64

struct mapping {
	struct rxe_queue_buf *ring;
	size_t size;
};

/* Returns how many there are. */
int list_mappings(struct mapping mappings[MAX_MAPPINGS]);

/* Has the driver look at the send ring. Returns zero or an error number. */
int try_doorbell(const struct ibv_qp *qp);

#endif /* MAPPINGS_H */
