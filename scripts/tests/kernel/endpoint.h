/* SPDX-License-Identifier: GPL-2.0 */
/* Connected RC queue pairs, and requests whose completions are recorded. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include "check.h"

#define DEPTH 64
#define BUFFER_SIZE SZ_256K
#define REMOTE_ACCESS (IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC)

struct options {
	enum ib_poll_context context;
	int vector;
	u32 inline_size;
	bool no_rnr_retry;
	/* For the responder. */
	struct ib_srq *srq;
};

#define OPTIONS(...) (&(const struct options){ __VA_ARGS__ })

struct endpoint {
	struct host *host;
	struct ib_cq *cq;
	struct ib_qp *qp;
	/* Contiguous, and random at first. */
	u8 *buffer;
	/* Bit N says that event N has come. */
	unsigned long events;
};

/* From host A to host B. */
struct pair {
	struct endpoint *requester;
	struct endpoint *responder;
};

/* What the handler of one completion saw. */
struct outcome {
	struct ib_cqe cqe;
	struct ib_wc wc;
	int cpu;
	struct task_struct *task;
	bool in_softirq;
	bool in_work;
	bool done;
};

struct ib_qp_init_attr qp_attributes(struct endpoint *endpoint, const struct options *options);
struct pair pair_open(const struct options *options);
void pair_close(struct pair pair);

/* For the wr_cqe of a request. */
struct ib_cqe *outcome_init(struct outcome *outcome);
void expect_outcome(struct endpoint *endpoint, struct outcome *outcome, enum ib_wc_status status);

/* Under the protection domain's own key. */
struct ib_sge local_sge(const struct endpoint *endpoint, const void *address, u32 length);

/* Signaled. These return what the verb does, and may be called in any context. */
int post_request(struct endpoint *endpoint, struct ib_send_wr *wr, struct outcome *outcome);
int post_send(struct endpoint *endpoint, struct ib_sge sge, struct outcome *outcome);
int post_receive(struct endpoint *endpoint, struct ib_sge sge, struct outcome *outcome);

/* Posts a request, and waits for it to end with the status. */
void execute(struct endpoint *endpoint, struct ib_send_wr *wr, enum ib_wc_status status);

#endif /* ENDPOINT_H */
