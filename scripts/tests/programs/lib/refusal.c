// SPDX-License-Identifier: GPL-2.0
#include "refusal.h"

static void expect_refusal(struct pair pair, enum ibv_wc_status status, enum ibv_event_type event)
{
	expect_send_completion(pair.requester, 0, status);
	expect_async_event(pair.responder->host, event, pair.responder->qp);
	CHECK_EQ(endpoint_state(pair.requester), IBV_QPS_ERR);
	CHECK_EQ(endpoint_state(pair.responder), IBV_QPS_ERR);
	pair_verify(pair);
}

void expect_access_refusal(struct pair pair)
{
	expect_refusal(pair, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
}

void expect_invalid_request_refusal(struct pair pair)
{
	expect_refusal(pair, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
}
