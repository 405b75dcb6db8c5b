// SPDX-License-Identifier: GPL-2.0
/* The invariant "Honest checksums". InfiniBand offloads them, and RoCE must leave them alone. */
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "lib/work.h"

struct packet {
	uint16_t type;
	uint16_t reserved;
	struct iphdr ip;
	struct udphdr udp;
	uint64_t data[4];
};

static bool offloads(void)
{
	return host_a()->lid;
}

static uint16_t checksum(const void *bytes, size_t length, uint32_t sum)
{
	for (size_t i = 0; i < length; i += 2)
		sum += ((const uint8_t *)bytes)[i] << 8 | ((const uint8_t *)bytes)[i + 1];
	return htons(~(sum % 0xffff));
}

static void sum_header(struct packet *packet)
{
	packet->ip.check = 0;
	packet->ip.check = checksum(&packet->ip, sizeof(packet->ip), 0);
}

static struct packet good_packet(void)
{
	size_t length = sizeof(struct packet) - offsetof(struct packet, udp);
	struct packet packet = {
		.type = htons(0x0800),
		.ip = { .version = 4, .ihl = 5, .tot_len = htons(sizeof(packet.ip) + length), .ttl = 64,
			.protocol = IPPROTO_UDP, .saddr = htonl(0x0a000001), .daddr = htonl(0x0a000002) },
		.udp = { .source = htons(1), .dest = htons(2), .len = htons(length) },
		.data = { 1, 2, 3, 4 },
	};

	sum_header(&packet);
	/* The addresses come just before the UDP header. */
	packet.udp.check = checksum(&packet.ip.saddr, 8 + length, IPPROTO_UDP + length);
	return packet;
}

/* Returns whether it was marked good. It goes in two pieces, which part within a checksum. */
static bool carry(struct pair pair, struct packet packet, unsigned int flags, struct packet expected)
{
	struct buffer *from = pair.requester->buffer, *to = pair.responder->buffer;
	size_t cut = offsetof(struct packet, udp.check) + 1;
	struct ibv_wc wc;

	memcpy(from->data, &packet, sizeof(packet));
	model_store(SPAN(from, 0, sizeof(packet)), &packet, sizeof(packet));
	post_receive(pair.responder, 0, SPAN(to, 0, GRH_SIZE + sizeof(packet)));
	POST(pair.requester, IBV_WR_SEND, .flags = flags,
	     .local = SPANS({ from, 0, cut }, { from, cut, sizeof(packet) - cut }));
	expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
	wc = expect_receive_completion(pair.responder, 0, IBV_WC_SUCCESS);
	CHECK(!memcmp(to->data + GRH_SIZE, &expected, sizeof(expected)));
	buffer_verify(from);
	return wc.wc_flags & IBV_WC_IP_CSUM_OK;
}

TEST_CASE(offload_is_declared)
{
	CHECK_EQ(!!(host_device_attr(host_a()).device_cap_flags & IBV_DEVICE_UD_IP_CSUM), offloads());
}

TEST_CASE(filled_in_on_request)
{
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD));
	struct packet good = good_packet(), unsummed = good;

	unsummed.ip.check = unsummed.udp.check = 0x1234;
	CHECK_EQ(carry(pair, unsummed, IBV_SEND_IP_CSUM, offloads() ? good : unsummed), offloads());
	CHECK(!carry(pair, unsummed, 0, unsummed));
}

TEST_CASE(honest_checksums)
{
	/* In a queue of one entry, each completion takes the place of an earlier one. */
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD, .cq_size = 1));
	struct packet good = good_packet(), others[] = { good, good, good, good, good, good };

	others[0].data[3] ^= 1;
	others[1].ip.ttl ^= 1;
	others[2].udp.check = 0;
	others[3].type = htons(0x86dd);
	others[4].ip.frag_off = htons(IP_MF);
	sum_header(&others[4]);
	others[5].ip.protocol = IPPROTO_ICMP;
	sum_header(&others[5]);
	FOR_EACH(other, others) {
		describe("packet %td", other - others);
		for (int i = 0; i < 4; i++)
			CHECK_EQ(carry(pair, good, 0, good), offloads());
		CHECK(!carry(pair, *other, 0, *other));
	}
}
