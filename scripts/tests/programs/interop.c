// SPDX-License-Identifier: GPL-2.0
/* What perftest cannot do or does not verify, between two guests with different drivers. */
#include <net/if.h>
#include <sys/socket.h>

#include "lib/group.h"
#include "lib/placement.h"
#include "lib/random.h"
#include "lib/remote.h"

#define MTU KIB
#define REGION_SIZE (4 * PAGE)
#define BINDABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)
/* Where in its region a window is bound. */
#define START (PAGE - 104)
#define LENGTH 3000

/* Each opcode of a message (ONLY, FIRST, MIDDLE and LAST), and each amount of padding. */
static const uint32_t sizes[] = { 0, 1, 2, MTU - 1, MTU, MTU + 1, 9 * MTU + 3 };

static struct ibv_wc expect_message(struct endpoint *endpoint, const struct request *request)
{
	struct ibv_wc wc = expect_receive_completion(endpoint, 0, IBV_WC_SUCCESS);
	bool write = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

	CHECK_EQ(wc.opcode, write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	CHECK_EQ(wc.byte_len, request->local->length);
	CHECK_EQ(!!(wc.wc_flags & IBV_WC_WITH_IMM), has_immediate(request->opcode));
	if (has_immediate(request->opcode))
		CHECK_EQ(wc.imm_data, request->immediate);
	return wc;
}

/* Carries out a SEND or WRITE, and gives the responder its completion, if there is one. */
static struct ibv_wc deliver(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
			     const struct span *target, uint32_t immediate)
{
	const struct request *request = REQUEST(opcode, .remote = target, .immediate = immediate,
						.local = SPAN(endpoint->buffer, 5, target->length));
	bool write = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	struct ibv_wc wc = { 0 };

	describe("opcode %d, %u bytes", opcode, target->length);
	spans_scramble(request->local);
	if (!is_requester())
		post_receive(endpoint, 0, write ? NULL : target);
	meet();
	if (is_requester()) {
		post_request(endpoint, request);
		expect_send_completion(endpoint, 0, IBV_WC_SUCCESS);
		/* Only a later message shows the responder that a WRITE has arrived. */
		if (opcode == IBV_WR_RDMA_WRITE) {
			POST(endpoint, IBV_WR_SEND);
			expect_send_completion(endpoint, 0, IBV_WC_SUCCESS);
		}
		model_copy(target, request->local);
	} else {
		if (opcode == IBV_WR_RDMA_WRITE)
			expect_receive_completion(endpoint, 0, IBV_WC_SUCCESS);
		else
			wc = expect_message(endpoint, request);
		model_copy(target, request->local);
		buffer_verify(target->buffer);
	}
	meet();
	return wc;
}

static void deliver_unreliably(enum ibv_wr_opcode opcode)
{
	struct endpoint *endpoint = connect_to_remote(OPTIONS(.type = IBV_QPT_UC));
	struct buffer *region = responders_buffer(REGION_SIZE, FULL_ACCESS);

	FOR_EACH(size, sizes)
		deliver(endpoint, opcode, SPAN(region, PAGE - 1, *size), random_u64());
}

TEST_CASE(uc_send)
{
	deliver_unreliably(IBV_WR_SEND);
}

TEST_CASE(uc_send_with_immediate)
{
	deliver_unreliably(IBV_WR_SEND_WITH_IMM);
}

TEST_CASE(uc_write)
{
	deliver_unreliably(IBV_WR_RDMA_WRITE);
}

TEST_CASE(uc_write_with_immediate)
{
	deliver_unreliably(IBV_WR_RDMA_WRITE_WITH_IMM);
}

/* A region without remote rights, under the key of a window that the responder binds to it. */
static struct buffer *open_window(struct endpoint *endpoint, enum ibv_mw_type type)
{
	struct buffer *region = responders_buffer(REGION_SIZE, BINDABLE);

	if (!is_requester()) {
		struct ibv_mw *mw = CHECK_PTR(ibv_alloc_mw(host_a()->pd, type));

		post_window_bind(endpoint, mw, (struct ibv_mw_bind_info){
			region->mr, region->iova + START, LENGTH, REMOTE_ACCESS,
		});
		expect_send_completion(endpoint, 0, IBV_WC_SUCCESS);
		region->rkey = mw->rkey;
	}
	region->rkey = responders_value(region->rkey);
	return region;
}

static void expect_write_refused(struct endpoint *endpoint, const struct span *target)
{
	describe("a WRITE that must be refused");
	if (is_requester()) {
		POST(endpoint, IBV_WR_RDMA_WRITE, .remote = target,
		     .local = SPAN(endpoint->buffer, 0, target->length));
		expect_send_completion(endpoint, 0, IBV_WC_REM_ACCESS_ERR);
	}
	meet();
	if (!is_requester())
		buffer_verify(target->buffer);
}

static void use_window(enum ibv_mw_type type)
{
	struct endpoint *endpoint = connect_to_remote(OPTIONS());
	struct buffer *window = open_window(endpoint, type);
	const struct span *whole = SPAN(window, START, LENGTH), *word = SPAN(window, START, 8);
	const struct span *copy = SPAN(endpoint->buffer, 0, LENGTH);
	const struct span *result = SPAN(endpoint->buffer, PAGE, 8);
	uint64_t original;

	deliver(endpoint, IBV_WR_RDMA_WRITE, whole, 0);
	describe("READ and fetch-add");
	if (is_requester()) {
		POST(endpoint, IBV_WR_RDMA_READ, .local = copy, .remote = whole);
		expect_send_completion(endpoint, 0, IBV_WC_SUCCESS);
		POST(endpoint, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = result, .remote = word,
		     .compare_add = 7);
		expect_send_completion(endpoint, 0, IBV_WC_SUCCESS);
	}
	meet();
	model_copy(copy, whole);
	original = model_fetch_add(word, 7);
	model_store(result, &original, sizeof(original));
	buffer_verify(is_requester() ? endpoint->buffer : window);

	/* rdma_rxe lets the peer reach the rest of the region. */
	if (!responders_value(runs_on_rxe()))
		expect_write_refused(endpoint, SPAN(window, START + 1, LENGTH));
}

TEST_CASE(type_1_window)
{
	use_window(IBV_MW_TYPE_1);
}

TEST_CASE(type_2_window)
{
	use_window(IBV_MW_TYPE_2);
}

TEST_CASE(send_with_invalidate)
{
	/* The key travels in a message's only packet, or in its last. */
	static const uint32_t lengths[] = { 61, 3 * MTU + 1 };

	FOR_EACH(length, lengths) {
		struct endpoint *endpoint = connect_to_remote(OPTIONS());
		struct buffer *inbox = responders_buffer(REGION_SIZE, FULL_ACCESS);
		struct buffer *window = open_window(endpoint, IBV_MW_TYPE_2);
		struct ibv_wc wc;

		deliver(endpoint, IBV_WR_RDMA_WRITE, SPAN(window, START, 8), 0);
		wc = deliver(endpoint, IBV_WR_SEND_WITH_INV, SPAN(inbox, 0, *length), window->rkey);
		if (!is_requester()) {
			CHECK_EQ(wc.invalidated_rkey, window->rkey);
			/* rdma_rxe sets the kernel's flag, which means something else here. */
			CHECK(runs_on_rxe() || wc.wc_flags & IBV_WC_WITH_INV);
		}
		expect_write_refused(endpoint, SPAN(window, START, 8));
	}
}

TEST_CASE(atomic_write)
{
	struct endpoint *endpoint = connect_to_remote(OPTIONS(.extended = true));
	struct buffer *region = responders_buffer(REGION_SIZE, FULL_ACCESS);

	for (ptrdiff_t offset = PAGE - 8; offset <= PAGE + 8; offset += 8) {
		uint64_t value = random_u64();

		if (is_requester()) {
			post_atomic_write(endpoint, SPAN(region, offset, 8), value);
			CHECK_EQ(expect_send_completion(endpoint, 0, IBV_WC_SUCCESS).opcode,
				 IBV_WC_ATOMIC_WRITE);
		}
		model_store(SPAN(region, offset, 8), &value, sizeof(value));
	}
	/* Shows that both have counted the same PSNs, and verifies the region. */
	deliver(endpoint, IBV_WR_SEND, SPAN(region, 0, 1), 0);
}

/* rdma_rxe tells only the netdev of a group, so the IP layer would drop its packets. */
static void join_by_socket(const struct group *group)
{
	struct ip_mreqn ipv4 = { .imr_ifindex = if_nametoindex(host_a()->netdev) };
	struct ipv6_mreq ipv6 = { .ipv6mr_interface = ipv4.imr_ifindex };
	int fd = CHECK_SYS(socket(AF_INET6, SOCK_DGRAM, 0));

	memcpy(&ipv4.imr_multiaddr, &group->gid.raw[12], 4);
	memcpy(&ipv6.ipv6mr_multiaddr, group->gid.raw, 16);
	if (host_a()->ipv6)
		CHECK_SYS(setsockopt(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP, &ipv6, sizeof(ipv6)));
	else
		CHECK_SYS(setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &ipv4, sizeof(ipv4)));
}

TEST_CASE(multicast)
{
	struct group group = group_number(1);
	struct endpoint *sender = open_sender(&group), *members[2];
	const struct span *message = SPAN(sender->buffer, 0, MESSAGE_SIZE);
	uint64_t seed = random_u64();
	uint32_t sender_qpn = requesters_value(sender->qp->qp_num);

	if (!is_requester()) {
		FOR_EACH(member, members)
			*member = open_member(host_a(), &group);
		if (runs_on_rxe())
			join_by_socket(&group);
	}
	random_seed(seed);
	meet();
	if (is_requester()) {
		send_message(sender);
	} else {
		/* The idle sender stands in for the other guest's. */
		spans_scramble(message);
		sender->qp->qp_num = sender_qpn;
		FOR_EACH(member, members)
			expect_one_copy(*member, sender);
	}
	meet();
}
