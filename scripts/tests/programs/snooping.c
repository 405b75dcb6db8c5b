// SPDX-License-Identifier: GPL-2.0
/* Attaching a QP tells the switch. The hosts are on a bridge that floods nothing to host B. */
#include "lib/group.h"

TEST_CASE(attaching_opens_the_bridge_port)
{
	struct group group = group_number(1);
	struct endpoint *sender = open_sender(&group);
	struct endpoint *member = open_member(host_b(), &group);

	WAIT_UNTIL(group_is_listed(&group, "bridge -netns middle mdb show"));
	send_message(sender);
	expect_one_copy(member, sender);
}
