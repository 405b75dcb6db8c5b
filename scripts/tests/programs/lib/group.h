/* SPDX-License-Identifier: GPL-2.0 */
/* Multicast groups, with UD queue pairs that send to them and that are attached to them. */
#ifndef GROUP_H
#define GROUP_H

#include <arpa/inet.h>

#include "work.h"

#define MESSAGE_SIZE 301

struct group {
	char address[INET6_ADDRSTRLEN];
	union ibv_gid gid;
};

/* Of the IP version that the hosts use. */
struct group group_number(int number);

/* Whether a shell command prints the group's address. */
bool group_is_listed(const struct group *group, const char *command);

/* On host A, and not attached. */
struct endpoint *open_sender(const struct group *group);

/* It always has a spare receive posted, so that a second copy would show. */
struct endpoint *open_member(struct host *host, const struct group *group);

void send_message(struct endpoint *sender);
void expect_one_copy(struct endpoint *member, const struct endpoint *sender);

#endif /* GROUP_H */
