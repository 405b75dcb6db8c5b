// SPDX-License-Identifier: GPL-2.0
/* Keeps some queue pairs busy through a bottleneck, and sees how well they share it. */
#include <stdlib.h>
#include <sys/param.h>

#include "lib/connection.h"
#include "lib/measure.h"

#define SIZE (64 * KIB)
/* Enough to fill each queue pair's window. */
#define DEPTH 8
#define START (3 * SECOND)
#define MEASURED (20 * SECOND)

struct flow {
	struct ibv_qp *qp;
	uint64_t completed;
	bool has_failed;
};

static struct side a, b;
static struct flow *flows;
static size_t qps;

struct packets {
	uint64_t sent;
	uint64_t resent;
};

/* Counts the messages that complete in that time, and then waits for the rest. */
static struct packets keep_busy(uint64_t duration)
{
	uint64_t sent = host_counter(host_a(), "sent_pkts"), needed = 0;
	uint64_t end = now_ns() + duration;

	for (size_t i = 0; i < qps; i++)
		flows[i].completed = 0;
	for (size_t i = 0; i < DEPTH * qps; i++)
		post_message(flows[i % qps].qp, &a, &b, IBV_WR_RDMA_WRITE, i % qps, true);

	for (size_t outstanding = DEPTH * qps; outstanding; outstanding--) {
		struct ibv_wc wc = any_completion(&a);
		struct flow *flow = &flows[wc.wr_id];

		/* Heavy loss can break a connection, and the others then go on without it. */
		if (wc.status != IBV_WC_SUCCESS) {
			flow->has_failed = true;
			continue;
		}
		needed += SIZE / mtu_bytes(a.mtu);
		if (now_ns() < end) {
			flow->completed++;
			post_message(flow->qp, &a, &b, IBV_WR_RDMA_WRITE, wc.wr_id, true);
			outstanding++;
		}
	}
	sent = host_counter(host_a(), "sent_pkts") - sent;
	return (struct packets){ sent, sent - needed };
}

TEST_CASE(writes)
{
	uint64_t failed = 0, total = 0, least = UINT64_MAX, most = 0;
	struct packets start, packets;
	double mean;

	qps = number_option("qps");
	a = side_open(host_a(), SIZE, DEPTH, qps);
	b = side_open(host_b(), SIZE, DEPTH, qps);
	flows = CHECK_PTR(calloc(qps, sizeof(*flows)));
	for (size_t i = 0; i < qps; i++)
		flows[i].qp = connection_open(&a, &b).a;

	/* All begin at their line rate, and overrun the queue before any notification can come. */
	start = keep_busy(START);
	packets = keep_busy(MEASURED);

	for (size_t i = 0; i < qps; i++) {
		failed += flows[i].has_failed;
		total += flows[i].completed;
		least = MIN(least, flows[i].completed);
		most = MAX(most, flows[i].completed);
	}
	mean = (double)total / qps;
	report("failed", failed);
	report("payload_megabits", 8.0 * SIZE * total * MICROSECOND / MEASURED);
	report("deviation_percent", total ? 100 * MAX(most - mean, mean - least) / mean : 0);
	report("resent_at_the_start", start.resent);
	report("resent_percent",
	       100.0 * (start.resent + packets.resent) / MAX(start.sent + packets.sent, 1));
}
