/* SPDX-License-Identifier: GPL-2.0 */
/* Requests that an RC responder must refuse, which ends the connection. */
#ifndef REFUSAL_H
#define REFUSAL_H

#include "work.h"

/* These wait for the outcome at both ends of a posted request whose ID is zero. */
void expect_access_refusal(struct pair pair);
void expect_invalid_request_refusal(struct pair pair);

#endif /* REFUSAL_H */
