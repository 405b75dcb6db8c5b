/* SPDX-License-Identifier: GPL-2.0 */
/* Posting work requests and checking their completions. */
#ifndef WORK_H
#define WORK_H

#include "endpoint.h"

#define GRH_SIZE 40

struct request {
	enum ibv_wr_opcode opcode;
	uint64_t id;
	unsigned int flags;
	bool unsignaled;
	const struct span *local;
	/* For a SEND, the receive that request_prepare() posts. Otherwise at most one span. */
	const struct span *remote;
	uint32_t immediate;
	uint64_t compare_add;
	uint64_t swap;
	/* By default, QKEY. */
	uint32_t qkey;
};

/* Optional arguments are initializers of struct request. */
#define REQUEST(operation, ...) (&(const struct request){ .opcode = operation, __VA_ARGS__ })
#define POST(endpoint, ...) post_request(endpoint, REQUEST(__VA_ARGS__))

bool is_send(enum ibv_wr_opcode opcode);
bool is_atomic(enum ibv_wr_opcode opcode);
bool has_immediate(enum ibv_wr_opcode opcode);

/* Returns how many there are. */
int fill_sges(struct ibv_sge sges[MAX_SGE], const struct span *spans);

/* Returns zero or an error number. */
int try_post_request(struct endpoint *endpoint, const struct request *request);
void post_request(struct endpoint *endpoint, const struct request *request);
void post_receive(struct endpoint *endpoint, uint64_t id, const struct span *spans);

/* Of either type, with ID zero. It gives the window its next key. */
void post_window_bind(struct endpoint *endpoint, struct ibv_mw *mw, struct ibv_mw_bind_info info);

/* These wait for the next completion of that queue. */
struct ibv_wc expect_send_completion(const struct endpoint *endpoint, uint64_t id,
				     enum ibv_wc_status status);
struct ibv_wc expect_receive_completion(const struct endpoint *endpoint, uint64_t id,
					enum ibv_wc_status status);

/* Looks at both queues once. To rule out a late completion, sleep for QUIET_MS first. */
void expect_no_completion(const struct endpoint *endpoint);

#endif /* WORK_H */
