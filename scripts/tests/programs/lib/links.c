// SPDX-License-Identifier: GPL-2.0
#include "links.h"

#include <fcntl.h>
#include <linux/major.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct message {
	struct nlmsghdr header;
	char attributes[8 * KIB];
};

static void message_start(struct message *message, enum rdma_nldev_command command, int flags)
{
	*message = (struct message){
		.header.nlmsg_len = NLMSG_HDRLEN,
		.header.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
		.header.nlmsg_flags = NLM_F_REQUEST | flags,
	};
}

static void message_put(struct message *message, int type, const void *value, size_t size)
{
	struct nlattr *attribute = (struct nlattr *)((char *)message + message->header.nlmsg_len);

	*attribute = (struct nlattr){ .nla_len = NLA_HDRLEN + size, .nla_type = type };
	memcpy(attribute + 1, value, size);
	message->header.nlmsg_len += NLA_ALIGN(attribute->nla_len);
}

static void message_put_string(struct message *message, int type, const char *text)
{
	message_put(message, type, text, strlen(text) + 1);
}

static const void *attribute_of(const struct nlmsghdr *header, int type)
{
	const char *next = NLMSG_DATA(header), *end = (const char *)header + header->nlmsg_len;

	while (next < end) {
		const struct nlattr *attribute = (const struct nlattr *)next;

		if (attribute->nla_type == type)
			return attribute + 1;
		next += NLA_ALIGN(attribute->nla_len);
	}
	fail("the reply lacks attribute %d", type);
}

/* Each thread keeps one socket, so that fault injection does not hit its creation. */
static int netlink_socket(void)
{
	static __thread int fd;

	if (!fd)
		fd = CHECK_SYS(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA));
	return fd;
}

/* Returns zero or an error number. */
static int execute(struct message *message)
{
	if (send(netlink_socket(), message, message->header.nlmsg_len, 0) < 0)
		return errno;
	/* The kernel has answered by now, unless it had no memory for the answer. */
	if (recv(netlink_socket(), message, sizeof(*message), MSG_DONTWAIT) < 0)
		return errno;
	CHECK_EQ(message->header.nlmsg_type, NLMSG_ERROR);
	return -((struct nlmsgerr *)message->attributes)->error;
}

static uint32_t device_index(const char *name)
{
	struct message message;
	int64_t index = -1;

	message_start(&message, RDMA_NLDEV_CMD_GET, NLM_F_DUMP);
	CHECK_SYS(send(netlink_socket(), &message, message.header.nlmsg_len, 0));
	for (;;) {
		int length = CHECK_SYS(recv(netlink_socket(), &message, sizeof(message), 0));

		for (struct nlmsghdr *reply = &message.header; NLMSG_OK(reply, length);
		     reply = NLMSG_NEXT(reply, length)) {
			if (reply->nlmsg_type == NLMSG_DONE)
				return index;
			if (!strcmp(attribute_of(reply, RDMA_NLDEV_ATTR_DEV_NAME), name))
				index = *(uint32_t *)attribute_of(reply, RDMA_NLDEV_ATTR_DEV_INDEX);
		}
	}
}

struct link_name link_name(int link)
{
	struct link_name name;

	snprintf(name.text, sizeof(name.text), "hca%d", link);
	return name;
}

int link_try_add_typed(int name, int netdev, const char *type)
{
	struct message message;
	char netdev_name[32];

	snprintf(netdev_name, sizeof(netdev_name), "lower%d", netdev);
	message_start(&message, RDMA_NLDEV_CMD_NEWLINK, NLM_F_ACK);
	message_put_string(&message, RDMA_NLDEV_ATTR_DEV_NAME, link_name(name).text);
	message_put_string(&message, RDMA_NLDEV_ATTR_LINK_TYPE, type);
	message_put_string(&message, RDMA_NLDEV_ATTR_NDEV_NAME, netdev_name);
	return execute(&message);
}

int link_try_add(int name, int netdev)
{
	return link_try_add_typed(name, netdev, "rxe");
}

void link_add(int link)
{
	CHECK_EQ(link_try_add(link, link), 0);
}

void link_delete(int link)
{
	struct message message;
	uint32_t index;

	/* A dump goes by position, so it can skip a device when another one leaves meanwhile. */
	WAIT_UNTIL((index = device_index(link_name(link).text)) != UINT32_MAX);
	message_start(&message, RDMA_NLDEV_CMD_DELLINK, NLM_F_ACK);
	message_put(&message, RDMA_NLDEV_ATTR_DEV_INDEX, &index, sizeof(index));
	CHECK_EQ(execute(&message), 0);
}

int control_open(int flags)
{
	return CHECK_SYS(open(CONTROL_PATH, O_RDONLY | flags));
}

int control_list(int fd, struct softib_hca_info *hcas, uint32_t room)
{
	struct softib_list_hcas list = {
		.version = SOFTIB_ABI_VERSION,
		.count = room,
		.hcas = (uintptr_t)hcas,
	};

	return ioctl(fd, SOFTIB_IOCTL_LIST_HCAS, &list) < 0 ? -1 : (int)list.count;
}

bool hca_is_link(const struct softib_hca_info *hca, int link)
{
	return !strcmp((const char *)hca->name, link_name(link).text);
}

/* Returns how many times /proc/misc names the device. */
static int find_misc_minor(int *minor)
{
	char text[4 * KIB] = "", name[64];
	int fd = CHECK_SYS(open("/proc/misc", O_RDONLY)), found = 0, number, used;

	/* In one read, which the kernel serves under its lock. */
	CHECK_SYS(read(fd, text, sizeof(text) - 1));
	close(fd);
	for (char *row = text; sscanf(row, "%d %63s%n", &number, name, &used) == 2; row += used) {
		if (!strcmp(name, "softib")) {
			*minor = number;
			found++;
		}
	}
	return found;
}

void expect_control_device(bool present)
{
	struct stat node;
	int minor = 0;

	CHECK_EQ(find_misc_minor(&minor), present);
	CHECK_EQ(!access("/sys/class/misc/softib", F_OK), present);
	CHECK_EQ(!stat(CONTROL_PATH, &node), present);
	if (present)
		CHECK_EQ(node.st_rdev, makedev(MISC_MAJOR, minor));
}
