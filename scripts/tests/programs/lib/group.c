// SPDX-License-Identifier: GPL-2.0
#include "group.h"

#include <stdio.h>

#define MULTICAST_QPN 0xffffff

struct group group_number(int number)
{
	bool ipv6 = host_a()->ipv6;
	char gid[2 * INET6_ADDRSTRLEN];
	struct group group;

	snprintf(group.address, sizeof(group.address), ipv6 ? "ff0e::77:%d" : "239.7.7.%d", number);
	snprintf(gid, sizeof(gid), "%s%s", ipv6 ? "" : "::ffff:", group.address);
	CHECK_EQ(inet_pton(AF_INET6, gid, group.gid.raw), 1);
	return group;
}

static struct endpoint *open_ud(struct host *host)
{
	struct endpoint *endpoint = endpoint_create(host, OPTIONS(.type = IBV_QPT_UD));

	endpoint_advance(endpoint, IBV_QPS_RTS);
	return endpoint;
}

struct endpoint *open_sender(const struct group *group)
{
	struct endpoint *sender = open_ud(host_a());

	endpoint_aim(sender, &(struct host){ .gid = group->gid }, MULTICAST_QPN);
	return sender;
}

static void post_message_receive(struct endpoint *member)
{
	post_receive(member, 0, SPAN(member->buffer, 0, GRH_SIZE + MESSAGE_SIZE));
}

struct endpoint *open_member(struct host *host, const struct group *group)
{
	struct endpoint *member = open_ud(host);

	post_message_receive(member);
	post_message_receive(member);
	CHECK_EQ(ibv_attach_mcast(member->qp, &group->gid, 0), 0);
	return member;
}

void send_message(struct endpoint *sender)
{
	const struct span *message = SPAN(sender->buffer, 0, MESSAGE_SIZE);

	spans_scramble(message);
	POST(sender, IBV_WR_SEND, .local = message);
	expect_send_completion(sender, 0, IBV_WC_SUCCESS);
}

void expect_one_copy(struct endpoint *member, const struct endpoint *sender)
{
	struct ibv_wc wc = expect_receive_completion(member, 0, IBV_WC_SUCCESS);
	/* Both kinds of IP header end with the destination, as the GID does. */
	size_t address_size = host_a()->ipv6 ? 16 : 4;
	const uint8_t *message = member->buffer->data + GRH_SIZE;

	CHECK_EQ(wc.byte_len, GRH_SIZE + MESSAGE_SIZE);
	CHECK_EQ(wc.src_qp, sender->qp->qp_num);
	CHECK(!memcmp(message - address_size, sender->path.grh.dgid.raw + 16 - address_size,
		      address_size));
	CHECK(!memcmp(message, sender->buffer->model, MESSAGE_SIZE));
	post_message_receive(member);
	sleep_ms(QUIET_MS);
	expect_no_completion(member);
}

bool group_is_listed(const struct group *group, const char *command)
{
	FILE *listing = CHECK_PTR(popen(command, "r"));
	bool listed = false;
	char word[64];

	while (fscanf(listing, "%63s", word) == 1)
		listed |= !strcmp(word, group->address);
	CHECK_EQ(pclose(listing), 0);
	return listed;
}
