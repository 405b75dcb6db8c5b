// SPDX-License-Identifier: GPL-2.0
/*
 * Each capability that the device advertises has a case here, and it advertises no other. Shared
 * receive queues, memory windows, placement, persistence, paging and multicast have programs of
 * their own, and ../kernel/registration.c has fast registration.
 */
#include <net/if.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "lib/peer.h"
#include "lib/transfer.h"

/* The kernel's ABI has these, but libibverbs has no names for them. */
#define DEVICE_FLUSH_GLOBAL (1ULL << 38)
#define DEVICE_FLUSH_PERSISTENT (1ULL << 39)
#define DEVICE_ATOMIC_WRITE (1ULL << 40)
#define ODP_FLUSH (1 << 6)
#define ODP_ATOMIC_WRITE (1 << 7)

#define ODP_MESSAGES (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)

TEST_CASE(nothing_else_is_advertised)
{
	struct ibv_device_attr_ex attr;

	CHECK_EQ(ibv_query_device_ex(host_a()->context, NULL, &attr), 0);
	CHECK_EQ(attr.device_cap_flags_ex,
		 IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
		 IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_CURR_QP_STATE_MOD |
		 IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_SRQ_RESIZE |
		 IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
		 IBV_DEVICE_MEM_MGT_EXTENSIONS | DEVICE_FLUSH_GLOBAL | DEVICE_FLUSH_PERSISTENT |
		 DEVICE_ATOMIC_WRITE);
	CHECK_EQ(attr.orig_attr.device_cap_flags, (uint32_t)attr.device_cap_flags_ex);
	CHECK_EQ(attr.orig_attr.atomic_cap, IBV_ATOMIC_HCA);
	CHECK_EQ(attr.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	CHECK_EQ(attr.odp_caps.per_transport_caps.rc_odp_caps,
		 ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
		 IBV_ODP_SUPPORT_ATOMIC | ODP_FLUSH | ODP_ATOMIC_WRITE);
	CHECK_EQ(attr.odp_caps.per_transport_caps.uc_odp_caps, ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE);
	CHECK_EQ(attr.odp_caps.per_transport_caps.ud_odp_caps, ODP_MESSAGES);
	CHECK_EQ(attr.xrc_odp_caps, 0);
}

TEST_CASE(sys_image_guid)
{
	CHECK(host_device_attr(host_a()).sys_image_guid);
	CHECK(host_device_attr(host_a()).node_guid != host_device_attr(host_b()).node_guid);
}

TEST_CASE(rc_rnr_nak_gen)
{
	static const enum opcode opcodes[] = { SEND_ONLY, WRITE_ONLY_IMMEDIATE };
	const uint8_t timer = 17;
	struct peer *peer = peer_open(OPTIONS(.min_rnr_timer = timer));
	uint32_t psn = 0;

	FOR_EACH(opcode, opcodes) {
		const struct packet *packet = PACKET(*opcode, psn, .ack_request = true);

		describe("opcode %#x", *opcode);
		peer_send(peer, packet);
		peer_expect_nak(peer, psn, RNR_NAK | timer);
		/* What follows in the pipeline is not out of sequence. */
		PEER_SEND(peer, SEND_ONLY, psn + 1, .ack_request = true);
		peer_expect_silence(peer);

		post_receive(peer->endpoint, psn, NULL);
		peer_send(peer, packet);
		peer_expect_ack(peer, psn);
		expect_receive_completion(peer->endpoint, psn++, IBV_WC_SUCCESS);
	}
}

static void set_netdev_up(const struct host *host, bool up)
{
	struct ifreq request = { 0 };
	int fd;

	host_enter(host);
	fd = CHECK_SYS(socket(AF_INET, SOCK_DGRAM, 0));
	strcpy(request.ifr_name, host->netdev);
	CHECK_SYS(ioctl(fd, SIOCGIFFLAGS, &request));
	request.ifr_flags = (request.ifr_flags & ~IFF_UP) | (up ? IFF_UP : 0);
	CHECK_SYS(ioctl(fd, SIOCSIFFLAGS, &request));
}

TEST_CASE(port_active_event)
{
	set_netdev_up(host_a(), false);
	expect_async_event(host_a(), IBV_EVENT_PORT_ERR, NULL);
	CHECK_EQ(host_port_attr(host_a()).state, IBV_PORT_DOWN);
	set_netdev_up(host_a(), true);
	expect_async_event(host_a(), IBV_EVENT_PORT_ACTIVE, NULL);
	CHECK_EQ(host_port_attr(host_a()).state, IBV_PORT_ACTIVE);
}

TEST_CASE(curr_qp_state_mod)
{
	struct pair pair = pair_open(OPTIONS());
	struct transition resume = {
		.attr = { .qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQD },
		.mask = IBV_QP_STATE | IBV_QP_CUR_STATE,
	};

	endpoint_move(pair.requester, IBV_QPS_SQD);
	CHECK_EQ(endpoint_try(pair.requester, resume), 0);
	expect_working(pair);

	describe("claiming a state that the QP is not in");
	endpoint_move(pair.requester, IBV_QPS_RESET);
	CHECK_EQ(endpoint_try(pair.requester, resume), EINVAL);
	CHECK_EQ(endpoint_state(pair.requester), IBV_QPS_RESET);
}

/* Sends a bad datagram and then a good one, and returns how the port's counters moved. */
static struct ibv_port_attr count_violations(uint16_t pkey, uint32_t qkey)
{
	struct ibv_port_attr before = host_port_attr(host_a()), after;
	struct peer *peer = peer_open(OPTIONS(.type = IBV_QPT_UD));

	post_receive(peer->endpoint, 0, SPAN(peer->endpoint->buffer, 0, KIB));
	PEER_SEND(peer, UD_SEND_ONLY, 0, .pkey = pkey, .qkey = qkey, .source_qpn = 2);
	PEER_SEND(peer, UD_SEND_ONLY, 1, .qkey = QKEY, .source_qpn = 3);
	CHECK_EQ(expect_receive_completion(peer->endpoint, 0, IBV_WC_SUCCESS).src_qp, 3);

	after = host_port_attr(host_a());
	after.bad_pkey_cntr -= before.bad_pkey_cntr;
	after.qkey_viol_cntr -= before.qkey_viol_cntr;
	return after;
}

TEST_CASE(bad_pkey_cntr)
{
	struct ibv_port_attr moved = count_violations(0x8001, QKEY);

	CHECK_EQ(moved.bad_pkey_cntr, 1);
	CHECK_EQ(moved.qkey_viol_cntr, 0);
}

TEST_CASE(bad_qkey_cntr)
{
	struct ibv_port_attr moved = count_violations(DEFAULT_PKEY, QKEY + 1);

	CHECK_EQ(moved.bad_pkey_cntr, 0);
	CHECK_EQ(moved.qkey_viol_cntr, 1);
}

#define ADDERS 2
#define ADDS_EACH 2000

struct adder {
	pthread_t thread;
	struct endpoint *endpoint;
	struct buffer *counter;
};

static void *add_repeatedly(void *argument)
{
	const struct adder *adder = argument;

	for (int i = 0; i < ADDS_EACH; i++) {
		POST(adder->endpoint, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1,
		     .local = SPAN(adder->endpoint->buffer, i * 8, 8),
		     .remote = SPAN(adder->counter, 0, 8));
		expect_send_completion(adder->endpoint, 0, IBV_WC_SUCCESS);
	}
	return NULL;
}

/* Atomics of different QPs exclude each other, so no two fetch-adds see the same value. */
TEST_CASE(atomic_hca)
{
	struct buffer *counter = BUFFER(host_b(), 8);
	uint64_t start = model_fetch_add(SPAN(counter, 0, 8), ADDERS * ADDS_EACH);
	static bool seen[ADDERS * ADDS_EACH];
	struct adder adders[ADDERS];

	FOR_EACH(adder, adders) {
		adder->endpoint = pair_open(OPTIONS(.buffer_size = ADDS_EACH * 8)).requester;
		adder->counter = counter;
	}
	FOR_EACH(adder, adders)
		CHECK_EQ(pthread_create(&adder->thread, NULL, add_repeatedly, adder), 0);
	FOR_EACH(adder, adders) {
		const uint64_t *results = (uint64_t *)adder->endpoint->buffer->data;

		CHECK_EQ(pthread_join(adder->thread, NULL), 0);
		for (int i = 0; i < ADDS_EACH; i++) {
			uint64_t rank = results[i] - start;

			CHECK(rank < ARRAY_SIZE(seen) && !seen[rank]);
			seen[rank] = true;
		}
	}
	buffer_verify(counter);
}
