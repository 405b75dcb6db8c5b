// SPDX-License-Identifier: GPL-2.0
/*
 * No byte that the driver did not write reaches a packet, a ring or an ioctl.
 *
 * For a kernel that fills free memory with poison, and does not clear it when it is allocated.
 */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lib/links.h"
#include "lib/mappings.h"
#include "lib/peer.h"
#include "lib/probes.h"
#include "lib/transfer.h"

/* Marks what an ioctl has left alone. */
#define UNWRITTEN 0xee

/* Of free pages, free slab objects and unused slab space, from linux/poison.h. */
static const uint8_t poisons[] = { 0xaa, 0x6b, 0x5a };

/* Three in a row would rarely be chance, but timestamps and GUIDs make thousands of chances. */
static void expect_no_run_of(uint8_t byte, const void *bytes, size_t size)
{
	const uint8_t run[] = { byte, byte, byte, byte };
	const uint8_t *found = memmem(bytes, size, run, sizeof(run));

	if (found)
		fail("%#x at byte %td of %zu", byte, found - (const uint8_t *)bytes, size);
}

static void expect_no_poison(const void *bytes, size_t size)
{
	FOR_EACH(poison, poisons)
		expect_no_run_of(*poison, bytes, size);
}

/* The next packet is, bit for bit, what its fields say: reserved bits and padding are zero. */
static void expect_clean_packet(struct peer *peer)
{
	struct frame expected;
	struct packet packet;

	/* That gives the PSN from the connection's first, and not as it was on the wire. */
	peer_receive(peer);
	packet = packet_decode(&peer->received);
	describe("opcode %#x with %zu bytes", packet.opcode, packet.length);
	packet_encode(&packet, &expected);
	/* The migration bit. */
	expected.bytes[1] |= peer->received.bytes[1] & 0x40;
	CHECK(!memcmp(peer->received.bytes, expected.bytes, expected.length));
	expect_no_poison(expected.bytes, expected.length);
}

/* Packets are written over earlier ones, which here are full of ones. */
TEST_CASE(packets)
{
	struct peer *peer = peer_open(OPTIONS(.timeout = NEVER_TIME_OUT));
	struct peer *datagrams = peer_open(OPTIONS(.type = IBV_QPT_UD));
	struct buffer *buffer = peer->endpoint->buffer;
	uint32_t sent = 0, received = 0;

	memset(buffer->data, 0xff, buffer->size);
	for (int round = 0; round < 60; round++) {
		uint32_t size = (round % 2 ? KIB - 40 : 0) + round / 2 + 1;
		const struct span *span = SPAN(buffer, 0, size);

		POST(peer->endpoint, IBV_WR_SEND_WITH_IMM, .local = span, .unsignaled = true);
		expect_clean_packet(peer);
		POST(peer->endpoint, IBV_WR_RDMA_WRITE, .local = span);
		expect_clean_packet(peer);
		sent += 2;
		peer_acknowledge(peer, sent - 1, ACK);
		expect_send_completion(peer->endpoint, 0, IBV_WC_SUCCESS);

		PEER_SEND(peer, READ_REQUEST, received++, TARGETING(buffer, 0), .dma_length = size);
		expect_clean_packet(peer);
		PEER_SEND(peer, FETCH_ADD, received++, TARGETING(buffer, 0));
		expect_clean_packet(peer);
		PEER_SEND(peer, WRITE_ONLY, received++, .ack_request = true);
		expect_clean_packet(peer);

		POST(datagrams->endpoint, IBV_WR_SEND, .local = span);
		expect_clean_packet(datagrams);
		expect_send_completion(datagrams->endpoint, 0, IBV_WC_SUCCESS);
	}
}

static void make_completions(void)
{
	struct pair pair = pair_open(OPTIONS()), ud = pair_open(OPTIONS(.type = IBV_QPT_UD));

	expect_working(pair);
	transfer_fresh(pair, IBV_WR_RDMA_WRITE_WITH_IMM, 0, SPAN(pair.requester->buffer, 0, 5),
		       SPAN(pair.responder->buffer, 0, 5));
	CHECK_EQ(ibv_resize_cq(pair.responder->recv_cq, 1000), 0);
	post_receive(pair.responder, 0, NULL);
	endpoint_move(pair.responder, IBV_QPS_ERR);
	expect_receive_completion(pair.responder, 0, IBV_WC_WR_FLUSH_ERR);

	post_receive(ud.responder, 0, SPAN(ud.responder->buffer, 0, KIB));
	POST(ud.requester, IBV_WR_SEND, .local = SPAN(ud.requester->buffer, 0, 5));
	expect_receive_completion(ud.responder, 0, IBV_WC_SUCCESS);
	expect_no_poison(ud.responder->buffer->data, GRH_SIZE);
}

/* Each whole mapping, with the rest of its last page. */
TEST_CASE(rings)
{
	struct mapping mappings[MAX_MAPPINGS];
	int count;

	make_completions();
	count = list_mappings(mappings);
	CHECK_GE(count, 16);
	while (count--)
		expect_no_poison(mappings[count].ring, mappings[count].size);
}

static void expect_fully_written(const void *bytes, size_t size)
{
	CHECK(size);
	expect_no_poison(bytes, size);
	expect_no_run_of(UNWRITTEN, bytes, size);
}

#define CHECK_LISTING(fd, command, type, array, ...) ({				\
	type request_ = { .version = SOFTIB_ABI_VERSION, .count = 16, __VA_ARGS__ }; \
										\
	describe(#command);							\
	memset(array, UNWRITTEN, sizeof(array));				\
	request_.array = (uintptr_t)array;					\
	CHECK_SYS(ioctl(fd, command, &request_));				\
	CHECK_LE(request_.count, ARRAY_SIZE(array));				\
	expect_no_poison(&request_, sizeof(request_));				\
	expect_fully_written(array, request_.count * sizeof(array[0]));		\
})

/* A native HCA must be active, so that there is a manager to list. */
TEST_CASE(ioctls)
{
	struct softib_capture capture = {
		.version = SOFTIB_ABI_VERSION,
		.hca = hca_id(host_a()),
		.buffer_size = SOFTIB_MIN_BUFFER,
	};
	struct softib_rule rule = { .version = SOFTIB_ABI_VERSION, .hca = capture.hca };
	int fd = control_open(0), capture_fd = control_open(O_NONBLOCK);
	struct softib_manager_info managers[16];
	struct softib_hca_info hcas[16];
	struct softib_progress progress;
	struct softib_qp_info qps[16];
	struct softib_event event;
	uint8_t records[16 * KIB];

	CHECK_SYS(ioctl(capture_fd, SOFTIB_IOCTL_CAPTURE, &capture));
	make_completions();
	describe("the capture");
	memset(records, UNWRITTEN, sizeof(records));
	expect_fully_written(records, CHECK_SYS(read(capture_fd, records, sizeof(records))));
	progress = probe_progress(capture_fd);
	expect_fully_written(&progress, sizeof(progress));

	CHECK_LISTING(fd, SOFTIB_IOCTL_LIST_HCAS, struct softib_list_hcas, hcas);
	CHECK_LISTING(fd, SOFTIB_IOCTL_LIST_QPS, struct softib_list_qps, qps, .hca = capture.hca);
	CHECK_LISTING(fd, SOFTIB_IOCTL_SM_STATUS, struct softib_sm_status, managers);

	describe("a refused rule");
	CHECK_ERRNO(ioctl(control_open(0), SOFTIB_IOCTL_INJECT, &rule), EINVAL);
	expect_no_poison(&rule, sizeof(rule));

	describe("an event");
	CHECK_SYS(ioctl(fd, SOFTIB_IOCTL_WATCH_PORTS));
	INJECT(host_a(), SOFTIB_FAULT_PORT_DOWN, .flags = SOFTIB_AT_ONCE, .value = PORT);
	memset(&event, UNWRITTEN, sizeof(event));
	expect_fully_written(&event, CHECK_SYS(read(fd, &event, sizeof(event))));
}
