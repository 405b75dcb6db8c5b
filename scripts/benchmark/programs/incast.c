// SPDX-License-Identifier: GPL-2.0
/* Keeps some queue pairs busy through a bottleneck, and sees how well they share it. */
#include <stdlib.h>
#include <sys/param.h>

#include "lib/connection.h"
#include "lib/measure.h"

#define SIZE (64 * KIB)
/* Enough to fill each queue pair's window. */
#define DEPTH 8
#define WARM_UP (3 * SECOND)
#define MEASURED (20 * SECOND)

TEST_CASE(writes)
{
	size_t qps = number_option("qps");
	struct side a = side_open(host_a(), SIZE, DEPTH, qps);
	struct side b = side_open(host_b(), SIZE, DEPTH, qps);
	struct {
		struct ibv_qp *qp;
		uint64_t completed;
		bool has_failed;
	} *flows = CHECK_PTR(calloc(qps, sizeof(*flows)));
	uint64_t sent = host_counter(host_a(), "sent_pkts");
	uint64_t began, needed = 0, failed = 0, total = 0, least = UINT64_MAX, most = 0;
	double mean;

	for (size_t i = 0; i < qps; i++)
		flows[i].qp = connection_open(&a, &b).a;
	for (size_t i = 0; i < DEPTH * qps; i++)
		post_message(flows[i % qps].qp, &a, &b, IBV_WR_RDMA_WRITE, i % qps, true);

	began = now_ns() + WARM_UP;
	for (size_t outstanding = DEPTH * qps; outstanding; outstanding--) {
		struct ibv_wc wc = any_completion(&a);
		uint64_t now = now_ns(), i = wc.wr_id;

		/* Heavy loss can break a connection, and the others then go on without it. */
		if (wc.status != IBV_WC_SUCCESS) {
			flows[i].has_failed = true;
			continue;
		}
		needed += SIZE / mtu_bytes(a.mtu);
		if (now < began + MEASURED) {
			flows[i].completed += now >= began;
			post_message(flows[i].qp, &a, &b, IBV_WR_RDMA_WRITE, i, true);
			outstanding++;
		}
	}

	for (size_t i = 0; i < qps; i++) {
		failed += flows[i].has_failed;
		total += flows[i].completed;
		least = MIN(least, flows[i].completed);
		most = MAX(most, flows[i].completed);
	}
	mean = (double)total / qps;
	report("payload_megabits", 8.0 * SIZE * total * MICROSECOND / MEASURED);
	report("deviation_percent", total ? 100 * MAX(most - mean, mean - least) / mean : 0);
	report("failed", failed);

	/* Unlike the other figures, this includes the start, when all send at their line rate. */
	sent = host_counter(host_a(), "sent_pkts") - sent;
	report("resent_percent", 100.0 * (sent - needed) / sent);
}
