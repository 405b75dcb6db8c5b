// SPDX-License-Identifier: GPL-2.0
/* Keeps many queue pairs busy, and compares the slowest with the mean. */
#include <stdlib.h>

#include "lib/connection.h"
#include "lib/measure.h"

#define SIZE (64 * KIB)
#define DEPTH 2
#define WARM_UP (2 * SECOND)
/* Long enough for each queue pair to complete about ten messages under emulation. */
#define MEASURED (6 * SECOND)

TEST_CASE(writes)
{
	size_t qps = number_option("qps");
	struct side a = side_open(host_a(), SIZE, DEPTH, qps);
	struct side b = side_open(host_b(), SIZE, DEPTH, qps);
	struct {
		struct ibv_qp *qp;
		uint64_t completed;
	} *flows = CHECK_PTR(calloc(qps, sizeof(*flows)));
	uint64_t began, now, total = 0, least = UINT64_MAX;

	for (size_t i = 0; i < qps; i++)
		flows[i].qp = connection_open(&a, &b).a;
	for (size_t i = 0; i < DEPTH * qps; i++)
		post_message(flows[i % qps].qp, &a, &b, IBV_WR_RDMA_WRITE, i % qps, true);

	began = now_ns() + WARM_UP;
	while ((now = now_ns()) < began + MEASURED) {
		uint64_t i = next_completion(&a).wr_id;

		flows[i].completed += now >= began;
		post_message(flows[i].qp, &a, &b, IBV_WR_RDMA_WRITE, i, true);
	}

	for (size_t i = 0; i < qps; i++) {
		total += flows[i].completed;
		if (flows[i].completed < least)
			least = flows[i].completed;
	}
	CHECK(total);
	report("slowest", least);
	report("mean", (double)total / qps);
	report("slowest_percent", 100.0 * least * qps / total);
}
