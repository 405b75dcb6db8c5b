// SPDX-License-Identifier: GPL-2.0
#include "wire.h"

#include <endian.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <zlib.h>

#include "host.h"

#define SOURCE_UDP_PORT 0xc123
#define GID_IPV4_OFFSET 12

struct datagram {
	union {
		struct iphdr ipv4;
		struct ip6_hdr ipv6;
		uint8_t bytes[sizeof(struct frame) + 64];
	};
	size_t length;
};

static size_t ip_header_size(void)
{
	return host_b()->ipv6 ? sizeof(struct ip6_hdr) : sizeof(struct iphdr);
}

static struct udphdr *udp_header(struct datagram *datagram)
{
	return (struct udphdr *)(datagram->bytes + ip_header_size());
}

static uint8_t *udp_payload(struct datagram *datagram)
{
	return (uint8_t *)(udp_header(datagram) + 1);
}

/* Takes a copy, to set the fields that may change on the way to all ones (annex A17.3.3). */
static uint32_t icrc_of(struct datagram masked)
{
	static const uint8_t absent_lrh[] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };

	if (host_b()->ipv6) {
		masked.ipv6.ip6_flow |= htobe32(0x0fffffff);
		masked.ipv6.ip6_hlim = 0xff;
	} else {
		masked.ipv4.tos = 0xff;
		masked.ipv4.ttl = 0xff;
		masked.ipv4.check = 0xffff;
	}
	udp_header(&masked)->check = 0xffff;
	udp_payload(&masked)[4] = 0xff;
	return htole32(crc32(crc32(0, absent_lrh, sizeof(absent_lrh)), masked.bytes,
			     masked.length - ICRC_SIZE));
}

struct wire wire_open(void)
{
	const struct host *host = host_b();
	struct sockaddr_ll netdev = {
		.sll_family = AF_PACKET,
		.sll_protocol = htobe16(host->ipv6 ? ETH_P_IPV6 : ETH_P_IP),
	};
	int capture_bytes = 16 * MIB;
	struct wire wire = { 0 };

	host_enter(host);
	netdev.sll_ifindex = if_nametoindex(host->netdev);
	CHECK(netdev.sll_ifindex);
	wire.send_fd = CHECK_SYS(socket(host->ipv6 ? AF_INET6 : AF_INET, SOCK_RAW, IPPROTO_RAW));
	/* Not an IP socket, because host B's own device takes these packets before IP would. */
	wire.capture_fd = CHECK_SYS(socket(AF_PACKET, SOCK_DGRAM, 0));
	CHECK_SYS(setsockopt(wire.capture_fd, SOL_SOCKET, SO_RCVBUFFORCE, &capture_bytes,
			     sizeof(capture_bytes)));
	CHECK_SYS(bind(wire.capture_fd, (struct sockaddr *)&netdev, sizeof(netdev)));
	return wire;
}

static void write_ip_header(struct datagram *datagram, const union ibv_gid *source,
			    uint8_t traffic_class)
{
	const union ibv_gid *target = &host_a()->gid;

	if (host_b()->ipv6) {
		datagram->ipv6.ip6_flow = htobe32(6 << 28 | traffic_class << 20);
		datagram->ipv6.ip6_plen = htobe16(datagram->length - ip_header_size());
		datagram->ipv6.ip6_nxt = IPPROTO_UDP;
		datagram->ipv6.ip6_hlim = IPDEFTTL;
		memcpy(&datagram->ipv6.ip6_src, source, sizeof(*source));
		memcpy(&datagram->ipv6.ip6_dst, target, sizeof(*target));
		return;
	}
	datagram->ipv4 = (struct iphdr){
		.version = 4,
		.ihl = sizeof(struct iphdr) / 4,
		.tos = traffic_class,
		.tot_len = htobe16(datagram->length),
		/* The ICRC covers this, and the kernel would replace a zero. */
		.id = htobe16(1),
		.frag_off = htobe16(IP_DF),
		.ttl = IPDEFTTL,
		.protocol = IPPROTO_UDP,
	};
	memcpy(&datagram->ipv4.saddr, source->raw + GID_IPV4_OFFSET, sizeof(in_addr_t));
	memcpy(&datagram->ipv4.daddr, target->raw + GID_IPV4_OFFSET, sizeof(in_addr_t));
}

static void transmit(const struct wire *wire, const struct datagram *datagram)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_addr = datagram->ipv6.ip6_dst };
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_addr = { datagram->ipv4.daddr } };

	if (host_b()->ipv6)
		CHECK_SYS(sendto(wire->send_fd, datagram->bytes, datagram->length, 0,
				 (struct sockaddr *)&ipv6, sizeof(ipv6)));
	else
		CHECK_SYS(sendto(wire->send_fd, datagram->bytes, datagram->length, 0,
				 (struct sockaddr *)&ipv4, sizeof(ipv4)));
}

void wire_send(const struct wire *wire, const struct frame *frame, enum wire_fault fault)
{
	size_t udp_length = sizeof(struct udphdr) + frame->length +
			    (fault == MISSING_ICRC ? 0 : ICRC_SIZE);
	struct datagram datagram = { .length = ip_header_size() + udp_length };
	union ibv_gid source = host_b()->gid;
	uint32_t icrc;

	if (fault == WRONG_SOURCE)
		source.raw[15] ^= 0x40;
	write_ip_header(&datagram, &source, wire->traffic_class);
	*udp_header(&datagram) = (struct udphdr){
		.source = htobe16(SOURCE_UDP_PORT),
		.dest = htobe16(ROCE_UDP_PORT),
		.len = htobe16(udp_length),
	};
	memcpy(udp_payload(&datagram), frame->bytes, frame->length);
	icrc = icrc_of(datagram) ^ (fault == WRONG_ICRC);
	memcpy(udp_payload(&datagram) + frame->length, &icrc, ICRC_SIZE);
	transmit(wire, &datagram);
}

static bool is_roce(struct datagram *datagram)
{
	uint8_t protocol = host_b()->ipv6 ? datagram->ipv6.ip6_nxt : datagram->ipv4.protocol;

	return protocol == IPPROTO_UDP && be16toh(udp_header(datagram)->dest) == ROCE_UDP_PORT;
}

bool wire_receive(const struct wire *wire, struct frame *frame, int timeout_ms)
{
	struct datagram datagram;
	uint32_t icrc;

	do {
		if (!readable_within(wire->capture_fd, timeout_ms))
			return false;
		datagram.length = CHECK_SYS(recv(wire->capture_fd, datagram.bytes,
						 sizeof(datagram.bytes), MSG_TRUNC));
	} while (!is_roce(&datagram));

	frame->length = datagram.length - ip_header_size() - sizeof(struct udphdr) - ICRC_SIZE;
	CHECK(frame->length <= sizeof(frame->bytes));
	frame->traffic_class = host_b()->ipv6 ? be32toh(datagram.ipv6.ip6_flow) >> 20 :
						datagram.ipv4.tos;
	memcpy(frame->bytes, udp_payload(&datagram), frame->length);
	memcpy(&icrc, udp_payload(&datagram) + frame->length, ICRC_SIZE);
	CHECK_EQ(icrc, icrc_of(datagram));
	return true;
}
