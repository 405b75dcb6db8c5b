// SPDX-License-Identifier: GPL-2.0
/* Malformed MADs, from host A to its own agents, a switch and a stub, and to host B. */
#include <endian.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>
#include <infiniband/umad_types.h>
#include <stdlib.h>

#include "lib/host.h"
#include "lib/random.h"

#define DIRECTED UMAD_CLASS_SUBN_DIRECTED_ROUTE
#define PERMISSIVE 0xffff
#define PORT_COUNTERS 0x12
#define NO_ANSWER (-1)

struct target {
	const char *name;
	uint8_t hops;
	uint8_t path[4];
};

/* In the fat tree of harness/fabric.py. */
static const struct target targets[] = {
	{ "itself", 0, {} },
	{ "a switch", 1, { 1 } },
	{ "a stub", 2, { 1, 2 } },
	{ "host B", 4, { 1, 3, 2, 1 } },
};

static struct umad_smp request(uint8_t class, uint8_t method, uint16_t attribute, uint32_t modifier)
{
	static uint32_t transaction;

	return (struct umad_smp){
		.base_version = 1, .mgmt_class = class, .class_version = 1, .method = method,
		.tid = htobe64(++transaction), .attr_id = htobe16(attribute),
		.attr_mod = htobe32(modifier), .dr_slid = PERMISSIVE, .dr_dlid = PERMISSIVE,
	};
}

static struct umad_smp aimed(struct umad_smp smp, const struct target *target)
{
	smp.hop_cnt = target->hops;
	memcpy(&smp.initial_path[1], target->path, sizeof(target->path));
	return smp;
}

/* Returns the status. Without patience, it does not wait for one. */
static int ask(struct umad_smp mad, uint16_t lid, int patience_ms)
{
	static int port, agents[2];
	static void *umad;
	int qp = mad.mgmt_class == UMAD_CLASS_PERF_MGMT, length = sizeof(mad);

	if (!umad) {
		port = CHECK_SYS(umad_open_port(ibv_get_device_name(host_a()->context->device), PORT));
		agents[0] = CHECK_SYS(umad_register(port, DIRECTED, 1, 0, NULL));
		agents[1] = CHECK_SYS(umad_register(port, UMAD_CLASS_PERF_MGMT, 1, 0, NULL));
		umad = CHECK_PTR(umad_alloc(1, umad_size() + sizeof(mad)));
	}
	memset(umad, 0, umad_size());
	memcpy(umad_get_mad(umad), &mad, sizeof(mad));
	umad_set_addr(umad, lid, qp, 0, qp ? UMAD_QKEY : 0);
	if (umad_send(port, agents[qp], umad, length, patience_ms, 0) || !patience_ms)
		return NO_ANSWER;
	CHECK_SYS(umad_recv(port, umad, &length, -1));
	if (umad_status(umad))
		return NO_ANSWER;
	return be16toh(((struct umad_smp *)umad_get_mad(umad))->status) & ~UMAD_SMP_DIRECTION;
}

TEST_CASE(bad_smps_get_the_standard_status)
{
	static const struct {
		uint8_t version, method;
		uint16_t attribute;
		uint32_t modifier;
		int status;
	} cases[] = {
		{ 1, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO, 0, UMAD_STATUS_SUCCESS },
		{ 2, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO, 0, UMAD_STATUS_BAD_VERSION },
		{ 1, 0x12, UMAD_SM_ATTR_NODE_INFO, 0, UMAD_STATUS_METHOD_NOT_SUPPORTED },
		{ 1, UMAD_METHOD_SET, UMAD_SM_ATTR_NODE_INFO, 0, UMAD_STATUS_ATTR_NOT_SUPPORTED },
		{ 1, UMAD_METHOD_GET, 0xff91, 0, UMAD_STATUS_ATTR_NOT_SUPPORTED },
		{ 1, UMAD_METHOD_GET, UMAD_SM_ATTR_PORT_INFO, 200, UMAD_STATUS_INVALID_ATTR_VALUE },
		{ 1, UMAD_METHOD_GET, UMAD_SM_ATTR_PKEY_TABLE, 9, UMAD_STATUS_INVALID_ATTR_VALUE },
	};

	FOR_EACH(target, targets) {
		FOR_EACH(bad, cases) {
			struct umad_smp smp = request(DIRECTED, bad->method, bad->attribute, bad->modifier);

			describe("case %td, to %s", bad - cases, target->name);
			smp.class_version = bad->version;
			CHECK_EQ(ask(aimed(smp, target), PERMISSIVE, HANG_TIMEOUT_MS), bad->status);
		}
	}
}

TEST_CASE(bad_counter_requests_get_the_standard_status)
{
	struct umad_smp mad = request(UMAD_CLASS_PERF_MGMT, UMAD_METHOD_GET, PORT_COUNTERS, 0);

	mad.data[1] = PORT;
	CHECK_EQ(ask(mad, host_b()->lid, HANG_TIMEOUT_MS), UMAD_STATUS_SUCCESS);
	mad.data[1] = PORT + 1;
	CHECK_EQ(ask(mad, host_b()->lid, HANG_TIMEOUT_MS), UMAD_STATUS_INVALID_ATTR_VALUE);
	mad.attr_id = htobe16(0x99);
	CHECK_EQ(ask(mad, host_b()->lid, HANG_TIMEOUT_MS), UMAD_STATUS_ATTR_NOT_SUPPORTED);
}

TEST_CASE(impossible_routes_get_no_answer)
{
	static const struct target nowhere[] = {
		{ "port 0", 2, { 1, 0 } },
		{ "a missing port", 2, { 1, 200 } },
		{ "beyond a stub", 3, { 1, 2, 1 } },
	};
	struct umad_smp smp = request(DIRECTED, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO, 0);

	FOR_EACH(target, nowhere) {
		describe("%s", target->name);
		CHECK_EQ(ask(aimed(smp, target), PERMISSIVE, QUIET_MS), NO_ANSWER);
	}
}

TEST_CASE(random_smps_do_no_harm)
{
	for (int i = 0; i < 3000; i++) {
		struct umad_smp smp = aimed(request(DIRECTED, UMAD_METHOD_GET, 0x10 + random_below(12),
						    random_u64() >> random_below(64)),
					    &targets[1 + random_below(ARRAY_SIZE(targets) - 1)]);

		for (int changes = random_below(4); changes; changes--)
			((uint8_t *)&smp)[random_below(random_below(2) ? 40 : sizeof(smp))] = random_u64();
		/* These could rightly change the subnet. */
		if (smp.method != UMAD_METHOD_SET && smp.method != UMAD_METHOD_TRAP)
			ask(smp, PERMISSIVE, 0);
	}
	FOR_EACH(target, targets) {
		struct umad_smp smp = request(DIRECTED, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO, 0);

		WAIT_UNTIL(ask(aimed(smp, target), PERMISSIVE, 1000) == UMAD_STATUS_SUCCESS);
	}
}
