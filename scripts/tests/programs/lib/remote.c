// SPDX-License-Identifier: GPL-2.0
#include "remote.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#define TCP_PORT "18600"

bool is_requester(void)
{
	return !strcmp(case_option("role"), "requester");
}

bool runs_on_rxe(void)
{
	return !strcmp(case_option("driver"), "rxe");
}

static int open_channel(void)
{
	struct addrinfo *address, hints = {
		.ai_flags = AI_PASSIVE | AI_NUMERICHOST,
		.ai_family = host_a()->ipv6 ? AF_INET6 : AF_INET,
		.ai_socktype = SOCK_STREAM,
	};
	int fd = CHECK_SYS(socket(hints.ai_family, SOCK_STREAM, 0)), on = 1;

	CHECK_SYS(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	CHECK_EQ(getaddrinfo(is_requester() ? case_option("peer") : NULL, TCP_PORT, &hints,
			     &address), 0);
	if (is_requester()) {
		WAIT_UNTIL(!connect(fd, address->ai_addr, address->ai_addrlen));
		return fd;
	}
	CHECK_SYS(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	CHECK_SYS(bind(fd, address->ai_addr, address->ai_addrlen));
	CHECK_SYS(listen(fd, 1));
	CHECK(readable_within(fd, HANG_TIMEOUT_MS));
	return CHECK_SYS(accept(fd, NULL, NULL));
}

static void exchange(const void *ours, void *theirs, size_t size)
{
	static int channel;

	if (!channel)
		channel = open_channel();
	if (send(channel, ours, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(channel, theirs, size, MSG_WAITALL) != (ssize_t)size)
		fail("the other guest has given up");
}

static uint64_t agree(uint64_t ours, bool ours_counts)
{
	uint64_t theirs;

	exchange(&ours, &theirs, sizeof(ours));
	return ours_counts ? ours : theirs;
}

uint64_t requesters_value(uint64_t value)
{
	return agree(value, is_requester());
}

uint64_t responders_value(uint64_t value)
{
	return agree(value, !is_requester());
}

void meet(void)
{
	responders_value(0);
}

struct endpoint *connect_to_remote(const struct endpoint_options *options)
{
	struct endpoint *endpoint = endpoint_create(host_a(), options);
	struct host remote = { 0 };
	uint32_t remote_qpn;

	exchange(&host_a()->gid, &remote.gid, sizeof(remote.gid));
	exchange(&endpoint->qp->qp_num, &remote_qpn, sizeof(remote_qpn));
	endpoint_aim(endpoint, &remote, remote_qpn);
	endpoint_advance(endpoint, IBV_QPS_RTS);
	meet();
	return endpoint;
}

struct buffer *responders_buffer(size_t size, unsigned int access)
{
	struct buffer *buffer = BUFFER(host_a(), size, .access = access);

	buffer->iova = responders_value(buffer->iova);
	buffer->rkey = responders_value(buffer->rkey);
	return buffer;
}
