// SPDX-License-Identifier: GPL-2.0
/* LIDs, path bits and P_Keys, on the subnet that partitioned_pair() in harness/fabric.py describes. */
#include <endian.h>

#include "lib/transfer.h"

#define FULL 0x8000
#define SIZE 100

static struct endpoint *create_in(struct host *host, uint16_t pkey, enum ibv_qp_type type)
{
	int index = CHECK_SYS(ibv_get_pkey_index(host->context, PORT, htobe16(pkey)));

	return endpoint_create(host, OPTIONS(.type = type, .pkey_index = index, .timeout = 12,
					     .retry_cnt = 1));
}

static struct pair connect_in(uint16_t own, uint16_t theirs, enum ibv_qp_type type)
{
	return pair_connect(create_in(host_a(), own, type), create_in(host_b(), theirs, type));
}

static void send_datagram(struct pair pair)
{
	const struct span *message = SPAN(pair.requester->buffer, 0, SIZE);

	post_receive(pair.responder, 0, SPAN(pair.responder->buffer, 0, GRH_SIZE + SIZE));
	spans_scramble(message);
	POST(pair.requester, IBV_WR_SEND, .local = message);
	expect_send_completion(pair.requester, 0, IBV_WC_SUCCESS);
}

static struct ibv_wc deliver(struct pair pair)
{
	struct buffer *buffer = pair.responder->buffer;
	struct ibv_wc wc;

	send_datagram(pair);
	wc = expect_receive_completion(pair.responder, 0, IBV_WC_SUCCESS);
	CHECK_EQ(wc.byte_len, GRH_SIZE + SIZE);
	CHECK_EQ(wc.src_qp, pair.requester->qp->qp_num);
	if (wc.wc_flags & IBV_WC_GRH)
		model_store(SPAN(buffer, 0, GRH_SIZE), buffer->data, GRH_SIZE);
	model_copy(SPAN(buffer, GRH_SIZE, SIZE), SPAN(pair.requester->buffer, 0, SIZE));
	buffer_verify(buffer);
	return wc;
}

static void follow_path(struct endpoint *sender)
{
	sender->ah = CHECK_PTR(ibv_create_ah(sender->host->pd, &sender->path));
}

TEST_CASE(completion_has_the_local_route)
{
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD));

	for (int bits = 0; bits < 4; bits++) {
		struct ibv_wc wc;

		describe("path bits %d", bits);
		pair.requester->path.dlid = host_b()->lid + bits;
		pair.requester->path.src_path_bits = 3 - bits;
		pair.requester->path.sl = 5 * bits;
		follow_path(pair.requester);
		wc = deliver(pair);
		CHECK_EQ(wc.wc_flags, 0);
		CHECK_EQ(wc.slid, host_a()->lid + 3 - bits);
		CHECK_EQ(wc.dlid_path_bits, bits);
		CHECK_EQ(wc.sl, 5 * bits);
	}
}

TEST_CASE(global_route_arrives_and_leads_back)
{
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD));
	struct ibv_grh *grh = (struct ibv_grh *)pair.responder->buffer->data;
	struct ibv_wc wc;

	pair.requester->path.is_global = 1;
	pair.requester->path.grh.traffic_class = 0x68;
	pair.requester->path.grh.flow_label = 0xabcde;
	follow_path(pair.requester);
	wc = deliver(pair);
	CHECK_EQ(wc.wc_flags, IBV_WC_GRH);
	CHECK_EQ(be32toh(grh->version_tclass_flow), 0x668abcde);
	CHECK_EQ(grh->next_hdr, 0x1b);
	CHECK(!memcmp(&grh->sgid, &host_a()->gid, sizeof(grh->sgid)));
	CHECK(!memcmp(&grh->dgid, &host_b()->gid, sizeof(grh->dgid)));

	pair.responder->ah = CHECK_PTR(ibv_create_ah_from_wc(host_b()->pd, &wc, grh, PORT));
	CHECK_EQ(deliver((struct pair){ pair.responder, pair.requester }).wc_flags, IBV_WC_GRH);
}

TEST_CASE(wrong_addresses_reach_nobody)
{
	struct pair pair = pair_open(OPTIONS(.type = IBV_QPT_UD));
	struct ibv_ah_attr good = pair.requester->path, bad[] = { good, good, good };

	bad[0].dlid = 0xbfff;
	bad[1].dlid = 0xffff;
	bad[2].is_global = 1;
	bad[2].grh.dgid.raw[15] ^= 1;
	FOR_EACH(path, bad) {
		pair.requester->path = *path;
		follow_path(pair.requester);
		send_datagram(pair);
	}
	sleep_ms(QUIET_MS);
	expect_no_completion(pair.responder);

	pair.requester->path = good;
	follow_path(pair.requester);
	deliver(pair);
}

TEST_CASE(connection_on_any_lids_of_its_ports)
{
	struct pair pair = pair_create(OPTIONS());

	pair.requester->path.dlid += 2;
	pair.responder->path.src_path_bits = 2;
	pair.responder->path.dlid += 1;
	pair.requester->path.src_path_bits = 1;
	endpoint_advance(pair.requester, IBV_QPS_RTS);
	endpoint_advance(pair.responder, IBV_QPS_RTS);
	expect_working(pair);
}

TEST_CASE(full_and_limited_members_talk)
{
	deliver(connect_in(FULL | 1, 1, IBV_QPT_UD));
	expect_working(connect_in(FULL | 1, 1, IBV_QPT_RC));
}

TEST_CASE(others_are_dropped_and_counted)
{
	static const uint16_t pkeys[][2] = { { 2, 2 }, { FULL | 3, 0xffff }, { 0xffff, 1 } };

	FOR_EACH(pkey, pkeys) {
		uint32_t violations = host_port_attr(host_b()).bad_pkey_cntr;
		struct pair pair = connect_in((*pkey)[0], (*pkey)[1], IBV_QPT_UD);

		describe("from P_Key %#x to %#x", (*pkey)[0], (*pkey)[1]);
		send_datagram(pair);
		WAIT_UNTIL(host_port_attr(host_b()).bad_pkey_cntr == violations + 1);
		expect_no_completion(pair.responder);

		pair = connect_in((*pkey)[0], (*pkey)[1], IBV_QPT_RC);
		POST(pair.requester, IBV_WR_RDMA_WRITE, .local = SPAN(pair.requester->buffer, 0, 8 * KIB),
		     .remote = SPAN(pair.responder->buffer, 0, 8 * KIB));
		expect_send_completion(pair.requester, 0, IBV_WC_RETRY_EXC_ERR);
		pair_verify(pair);
	}
}

/* Only for switches that enforce partitions. The receiver is no member of partition 3. */
TEST_CASE(a_switch_keeps_out_other_partitions)
{
	uint32_t violations = host_port_attr(host_b()).bad_pkey_cntr;
	struct pair pair = connect_in(FULL | 3, 0xffff, IBV_QPT_UD);

	send_datagram(pair);
	expect_no_completion(pair.responder);
	CHECK_EQ(host_port_attr(host_b()).bad_pkey_cntr, violations);
	expect_working(connect_in(FULL | 1, 1, IBV_QPT_RC));
}

TEST_CASE(pkey_index_past_the_table)
{
	struct endpoint *endpoint = endpoint_create(host_a(), OPTIONS());
	struct transition init = endpoint_transition(endpoint, IBV_QPS_INIT);

	init.attr.pkey_index = host_port_attr(host_a()).pkey_tbl_len;
	CHECK_EQ(endpoint_try(endpoint, init), EINVAL);
}
