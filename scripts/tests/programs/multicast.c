// SPDX-License-Identifier: GPL-2.0
/* A datagram to a group reaches each attached QP once, and the netdev is in the group meanwhile. */
#include <stdio.h>

#include "lib/group.h"

static bool netdev_has_joined(const struct host *host, const struct group *group)
{
	char command[64];

	host_enter(host);
	snprintf(command, sizeof(command), "ip maddr show dev %s", host->netdev);
	return group_is_listed(group, command);
}

TEST_CASE(reaches_only_the_members)
{
	struct group group = group_number(1), other = group_number(2);
	struct endpoint *members[] = {
		open_member(host_b(), &group), open_member(host_b(), &group),
	};
	struct endpoint *outsider = open_member(host_b(), &other);
	struct endpoint *sender = open_sender(&group);

	send_message(sender);
	FOR_EACH(member, members)
		expect_one_copy(*member, sender);
	expect_no_completion(outsider);
}

TEST_CASE(loops_back_to_the_senders_host)
{
	struct group group = group_number(3);
	struct endpoint *members[] = {
		open_member(host_a(), &group), open_member(host_b(), &group),
	};
	struct endpoint *sender = open_sender(&group);

	send_message(sender);
	FOR_EACH(member, members)
		expect_one_copy(*member, sender);
}

TEST_CASE(detaching_stops_delivery)
{
	struct group group = group_number(4);
	struct endpoint *leaver = open_member(host_b(), &group);
	struct endpoint *stayer = open_member(host_b(), &group);
	struct endpoint *sender = open_sender(&group);

	CHECK_EQ(ibv_detach_mcast(leaver->qp, &group.gid, 0), 0);
	send_message(sender);
	expect_one_copy(stayer, sender);
	expect_no_completion(leaver);

	describe("attaching again");
	CHECK_EQ(ibv_attach_mcast(leaver->qp, &group.gid, 0), 0);
	send_message(sender);
	expect_one_copy(leaver, sender);
}

TEST_CASE(netdev_is_joined_until_the_last_member_leaves)
{
	struct group group = group_number(5);
	struct endpoint *members[] = {
		open_member(host_b(), &group), open_member(host_b(), &group),
	};

	FOR_EACH(member, members) {
		CHECK(netdev_has_joined(host_b(), &group));
		CHECK_EQ(ibv_detach_mcast((*member)->qp, &group.gid, 0), 0);
	}
	CHECK(!netdev_has_joined(host_b(), &group));
}
