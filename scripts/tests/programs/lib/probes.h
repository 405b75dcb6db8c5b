/* SPDX-License-Identifier: GPL-2.0 */
/* Captures and fault rules, through the ioctls of /dev/softib. */
#ifndef PROBES_H
#define PROBES_H

#include <softib.h>

#include "host.h"

/* The arguments after the host are initializers of struct softib_rule. Gives the rule's file. */
#define INJECT(host, kind, ...) rule_add(host, (struct softib_rule){ .fault = kind, __VA_ARGS__ })

uint32_t hca_id(const struct host *host);
int rule_add(const struct host *host, struct softib_rule rule);
struct softib_progress probe_progress(int fd);

/* Ends the rule, which must have fired so often. */
void rule_end(int fd, uint64_t hits);

#endif /* PROBES_H */
