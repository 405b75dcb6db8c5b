// SPDX-License-Identifier: GPL-2.0
/* Unreliable datagrams: what is delivered, what is dropped, and what a bad send does to its QP. */
#include <endian.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "lib/random.h"
#include "lib/transfer.h"
#include "lib/wire.h"

#define DETH_SIZE 8
#define IMMEDIATE_SIZE 4
#define SL_IPV6 1
#define SL_IPV4 2
#define USE_OWN_QKEY 0x80000000

static struct pair open_ud_pair(void)
{
	return pair_open(OPTIONS(.type = IBV_QPT_UD, .cap.max_inline_data = 64));
}

static uint32_t port_mtu(void)
{
	return mtu_bytes(host_port_attr(host_a()).active_mtu);
}

static size_t udp_length(const struct request *request)
{
	return sizeof(struct udphdr) + BTH_SIZE + DETH_SIZE +
	       (has_immediate(request->opcode) ? IMMEDIATE_SIZE : 0) +
	       (spans_length(request->local) + 3) / 4 * 4 + ICRC_SIZE;
}

static void check_ipv6_header(struct pair pair, const struct ibv_grh *grh, size_t length)
{
	const struct ibv_global_route *route = &pair.requester->path.grh;
	uint32_t first_word = be32toh(grh->version_tclass_flow);

	CHECK_EQ(first_word >> 28, 6);
	CHECK_EQ(first_word >> 20 & 0xff, route->traffic_class);
	CHECK_EQ(first_word & 0xfffff, route->flow_label);
	CHECK_EQ(be16toh(grh->paylen), length);
	CHECK_EQ(grh->next_hdr, IPPROTO_UDP);
	CHECK_EQ(grh->hop_limit, route->hop_limit);
	CHECK(!memcmp(&grh->sgid, &pair.requester->host->gid, sizeof(grh->sgid)));
	CHECK(!memcmp(&grh->dgid, &pair.responder->host->gid, sizeof(grh->dgid)));
}

static void check_ipv4_header(struct pair pair, const struct iphdr *header, size_t length)
{
	const struct ibv_global_route *route = &pair.requester->path.grh;
	uint16_t words[sizeof(*header) / 2];
	uint32_t sum = 0;

	CHECK_EQ(header->version, 4);
	CHECK_EQ(header->ihl * 4, sizeof(*header));
	CHECK_EQ(header->tos, route->traffic_class);
	CHECK_EQ(be16toh(header->tot_len), sizeof(*header) + length);
	CHECK_EQ(header->ttl, route->hop_limit);
	CHECK_EQ(header->protocol, IPPROTO_UDP);
	CHECK(!memcmp(&header->saddr, &pair.requester->host->gid.raw[12], 4));
	CHECK(!memcmp(&header->daddr, &pair.responder->host->gid.raw[12], 4));

	/* libibverbs can tell the two kinds of header apart by this checksum. */
	memcpy(words, header, sizeof(words));
	FOR_EACH(word, words)
		sum += *word;
	CHECK_EQ(sum % 0xffff, 0);
}

/* The GRH arrives at the start of the responder's buffer, and the message apart from it. */
static void post_datagram_receive(struct pair pair, uint64_t id, uint32_t size)
{
	struct buffer *buffer = pair.responder->buffer;

	post_receive(pair.responder, id, SPANS({ buffer, 0, GRH_SIZE }, { buffer, KIB + 1, size }));
}

static struct ibv_wc expect_datagram(struct pair pair, const struct request *request)
{
	struct ibv_wc wc = expect_receive_completion(pair.responder, request->id, IBV_WC_SUCCESS);
	struct buffer *buffer = pair.responder->buffer;
	bool immediate = has_immediate(request->opcode);
	size_t size = spans_length(request->local);

	CHECK_EQ(wc.opcode, IBV_WC_RECV);
	CHECK_EQ(wc.byte_len, GRH_SIZE + size);
	CHECK_EQ(wc.src_qp, pair.requester->qp->qp_num);
	CHECK_EQ(wc.wc_flags, IBV_WC_GRH | (immediate ? IBV_WC_WITH_IMM : 0));
	if (immediate)
		CHECK_EQ(wc.imm_data, request->immediate);

	if (host_a()->ipv6)
		check_ipv6_header(pair, (struct ibv_grh *)buffer->data, udp_length(request));
	else
		check_ipv4_header(pair, (struct iphdr *)(buffer->data + GRH_SIZE) - 1,
				  udp_length(request));

	model_store(SPAN(buffer, 0, GRH_SIZE), buffer->data, GRH_SIZE);
	model_copy(SPAN(buffer, KIB + 1, size), request->local);
	buffer_verify(buffer);
	return wc;
}

static void send_datagram(struct pair pair, const struct request *request)
{
	spans_scramble(request->local);
	post_request(pair.requester, request);
	CHECK_EQ(expect_send_completion(pair.requester, request->id, IBV_WC_SUCCESS).opcode,
		 IBV_WC_SEND);
}

static struct ibv_wc deliver(struct pair pair, const struct request *request)
{
	post_datagram_receive(pair, request->id, spans_length(request->local));
	send_datagram(pair, request);
	return expect_datagram(pair, request);
}

#define DATAGRAM(pair, size, ...) \
	REQUEST(IBV_WR_SEND, .local = SPAN((pair).requester->buffer, 3, size), __VA_ARGS__)

static void deliver_every_size(struct pair pair)
{
	const uint32_t sizes[] = { 0, 1, 2, 3, 4, 255, 256, 257, port_mtu() - 1, port_mtu() };

	FOR_EACH(size, sizes) {
		describe("%u bytes", *size);
		deliver(pair, DATAGRAM(pair, *size));
		deliver(pair, DATAGRAM(pair, *size, .opcode = IBV_WR_SEND_WITH_IMM,
				       .immediate = random_u64()));
	}
}

TEST_CASE(sizes)
{
	deliver_every_size(open_ud_pair());
}

TEST_CASE(two_queue_pairs_of_one_device)
{
	const struct endpoint_options *options = OPTIONS(.type = IBV_QPT_UD);

	deliver_every_size(pair_connect(endpoint_create(host_a(), options),
					endpoint_create(host_a(), options)));
}

TEST_CASE(gathered_and_inline)
{
	struct pair pair = open_ud_pair();
	struct buffer *source = pair.requester->buffer;
	const struct span *pieces = SPANS({ source, PAGE - 9, 30 }, { source, 0, 0 },
					  { source, 5, 21 });

	deliver(pair, REQUEST(IBV_WR_SEND, .local = pieces));
	deliver(pair, REQUEST(IBV_WR_SEND, .local = pieces, .flags = IBV_SEND_INLINE));
}

TEST_CASE(service_level_gives_the_packet_type)
{
	struct pair pair = open_ud_pair();
	struct ibv_wc wc = deliver(pair, DATAGRAM(pair, 64));

	CHECK_EQ(wc.sl, host_a()->ipv6 ? SL_IPV6 : SL_IPV4);
}

TEST_CASE(header_follows_the_address_handle)
{
	struct pair pair = open_ud_pair();
	struct ibv_ah_attr *path = &pair.requester->path;

	path->grh.traffic_class = 0x68;
	path->grh.flow_label = 0xabcde;
	host_enter(host_a());
	pair.requester->ah = CHECK_PTR(ibv_create_ah(host_a()->pd, path));
	deliver(pair, DATAGRAM(pair, 64));
}

TEST_CASE(reply_through_the_received_header)
{
	struct pair pair = open_ud_pair(), back = { pair.responder, pair.requester };
	struct ibv_wc wc = deliver(pair, DATAGRAM(pair, 64));
	struct endpoint *replier = back.requester;

	host_enter(host_b());
	CHECK_SYS(ibv_init_ah_from_wc(host_b()->context, PORT, &wc,
				      (struct ibv_grh *)replier->buffer->data, &replier->path));
	replier->ah = CHECK_PTR(ibv_create_ah(host_b()->pd, &replier->path));
	replier->remote_qpn = wc.src_qp;
	deliver(back, DATAGRAM(back, 100));
}

TEST_CASE(high_bit_selects_the_senders_qkey)
{
	struct pair pair = open_ud_pair();

	deliver(pair, DATAGRAM(pair, 64, .qkey = USE_OWN_QKEY | 5));
}

ISOLATED_CASE(wrong_qkey_is_dropped)
{
	uint64_t misdirected = host_counter(host_b(), "misdirected_pkts");
	struct pair pair = open_ud_pair();
	const struct request *good = DATAGRAM(pair, 64);

	post_datagram_receive(pair, good->id, 100);
	send_datagram(pair, DATAGRAM(pair, 100, .qkey = QKEY + 1));
	expect_counter(host_b(), "misdirected_pkts", misdirected + 1);
	expect_no_completion(pair.responder);

	send_datagram(pair, good);
	expect_datagram(pair, good);
}

ISOLATED_CASE(dropped_without_a_receive)
{
	struct pair pair = open_ud_pair();

	send_datagram(pair, DATAGRAM(pair, 100));
	sleep_ms(QUIET_MS);
	deliver(pair, DATAGRAM(pair, 64));
}

ISOLATED_CASE(larger_than_the_receive)
{
	struct pair pair = open_ud_pair();
	const struct request *fitting = DATAGRAM(pair, 63);
	uint64_t dropped = host_counter(host_b(), "rcvd_overflow_pkts");

	post_datagram_receive(pair, fitting->id, 63);
	send_datagram(pair, DATAGRAM(pair, 64));
	expect_counter(host_b(), "rcvd_overflow_pkts", dropped + 1);
	expect_no_completion(pair.responder);

	send_datagram(pair, fitting);
	expect_datagram(pair, fitting);
}

/* Only the send queue stops: it flushes, receiving goes on, and the QP can return to RTS. */
static void expect_send_queue_error(struct pair pair, const struct request *request,
				    enum ibv_wc_status status)
{
	struct pair back = { pair.responder, pair.requester };
	struct endpoint *sender = pair.requester;

	post_datagram_receive(pair, 0, 2 * MAX_PAYLOAD);
	post_request(sender, request);
	expect_send_completion(sender, request->id, status);
	CHECK_EQ(endpoint_state(sender), IBV_QPS_SQE);
	post_request(sender, DATAGRAM(pair, 8, .id = 7));
	expect_send_completion(sender, 7, IBV_WC_WR_FLUSH_ERR);
	deliver(back, DATAGRAM(back, 64));
	expect_no_completion(pair.responder);

	endpoint_resume(sender);
	endpoint_aim(sender, host_b(), pair.responder->qp->qp_num);
	request = DATAGRAM(pair, 100);
	send_datagram(pair, request);
	expect_datagram(pair, request);
}

ISOLATED_CASE(larger_than_the_mtu)
{
	struct pair pair = open_ud_pair();

	expect_send_queue_error(pair, DATAGRAM(pair, port_mtu() + 1), IBV_WC_LOC_LEN_ERR);
}

ISOLATED_CASE(bad_local_key)
{
	struct pair pair = open_ud_pair();
	struct buffer *gone = BUFFER(host_a(), 64);

	buffer_deregister(gone);
	expect_send_queue_error(pair, REQUEST(IBV_WR_SEND, .local = SPAN(gone, 0, 64)),
				IBV_WC_LOC_PROT_ERR);
}

ISOLATED_CASE(address_handle_of_another_pd)
{
	struct pair pair = open_ud_pair();

	host_enter(host_a());
	pair.requester->ah = CHECK_PTR(ibv_create_ah(host_with_new_pd(host_a())->pd,
						     &pair.requester->path));
	expect_send_queue_error(pair, DATAGRAM(pair, 64), IBV_WC_LOC_QP_OP_ERR);
}

ISOLATED_CASE(operation_of_connected_transports)
{
	struct pair pair = open_ud_pair();

	expect_send_queue_error(pair, DATAGRAM(pair, 64, .opcode = IBV_WR_RDMA_WRITE),
				IBV_WC_LOC_QP_OP_ERR);
}
