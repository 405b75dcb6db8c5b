// SPDX-License-Identifier: GPL-2.0
/* What plain sockets carry from one host to another, with a thread at each end. */
#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "host.h"
#include "lib/measure.h"

/* As for perftest. */
#define WARM_UP_MS 1000
#define MEASURED_MS 3000
#define MESSAGE (64 * KIB)
#define LARGEST_DATAGRAM 65507
/* The transport header and the ICRC, which RoCE adds to each packet's payload. */
#define ROCE_OVERHEAD 16

static int sender, receiver;
static size_t send_size = MESSAGE;
static _Atomic uint64_t received;

static void *keep_sending(void *unused)
{
	static char data[MESSAGE];

	memset(data, 0x5a, sizeof(data));
	for (;;)
		CHECK_SYS(send(sender, data, send_size, 0));
	return unused;
}

static void *keep_receiving(void *unused)
{
	static char data[MESSAGE];

	for (;;)
		received += CHECK_SYS(recv(receiver, data, sizeof(data), 0));
	return unused;
}

static void set_option(int fd, int level, int name, int value)
{
	CHECK_SYS(setsockopt(fd, level, name, &value, sizeof(value)));
}

static struct sockaddr_in address_of(const char *text)
{
	struct sockaddr_in address = {
		.sin_family = AF_INET,
		.sin_port = htons(number_option("port")),
	};

	CHECK_EQ(inet_pton(AF_INET, text, &address.sin_addr), 1);
	return address;
}

/* "payload_share" is how much of what arrives counts. */
static void measure(double payload_share)
{
	uint64_t began, before;
	pthread_t thread;

	CHECK_EQ(pthread_create(&thread, NULL, keep_receiving, NULL), 0);
	sleep_ms(WARM_UP_MS);
	began = now_ns();
	before = received;
	sleep_ms(MEASURED_MS);
	report("bandwidth", payload_share * (received - before) / MIB * SECOND / (now_ns() - began));
}

/* The ends of TCP are separate programs, so that they can run in two guests. */
TEST_CASE(tcp_receiver)
{
	struct sockaddr_in address = address_of("0.0.0.0");
	int listener = CHECK_SYS(socket(AF_INET, SOCK_STREAM, 0));

	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	CHECK_SYS(bind(listener, &address, sizeof(address)));
	CHECK_SYS(listen(listener, 1));
	receiver = CHECK_SYS(accept(listener, NULL, NULL));
	measure(1);
}

/* It fails once the receiver has gone. */
TEST_CASE(tcp_sender)
{
	struct sockaddr_in address = address_of(case_option("to"));

	sender = CHECK_SYS(socket(AF_INET, SOCK_STREAM, 0));
	CHECK_SYS(connect(sender, &address, sizeof(address)));
	keep_sending(NULL);
}

static void connect_udp_sockets(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	socklen_t length = sizeof(address);

	memcpy(&address.sin_addr, &host_b()->gid.raw[12], sizeof(address.sin_addr));
	host_enter(host_b());
	receiver = CHECK_SYS(socket(AF_INET, SOCK_DGRAM, 0));
	CHECK_SYS(bind(receiver, &address, length));
	CHECK_SYS(getsockname(receiver, &address, &length));

	host_enter(host_a());
	sender = CHECK_SYS(socket(AF_INET, SOCK_DGRAM, 0));
	CHECK_SYS(connect(sender, &address, length));
}

/* With GSO and GRO, in packets as long as RoCE's on this link. */
TEST_CASE(udp)
{
	int payload = 128 << host_port_attr(host_a()).active_mtu;
	int packet = payload + ROCE_OVERHEAD;
	pthread_t thread;

	connect_udp_sockets();
	set_option(sender, SOL_UDP, UDP_SEGMENT, packet);
	set_option(receiver, SOL_UDP, UDP_GRO, 1);
	set_option(receiver, SOL_SOCKET, SO_RCVBUFFORCE, 4 * MIB);
	send_size = LARGEST_DATAGRAM / packet * packet;
	CHECK_EQ(pthread_create(&thread, NULL, keep_sending, NULL), 0);
	measure((double)payload / packet);
}
