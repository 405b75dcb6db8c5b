# SPDX-License-Identifier: GPL-2.0
"""Every row of the benchmark, with its target."""

import re
from functools import partial

from benchmark import cables, measures, scale, subnets
from benchmark.measures import BANDWIDTH, TIMED, perftest, program
from benchmark.model import Job, Limit, Row, at_least, at_most, ratio_at_least, ratio_at_most
from benchmark.networks import (
    Network,
    jumbo,
    long_path,
    lossy,
    marking_router,
    no_offload,
    one_device,
    ordinary,
    scratch,
    three_switches,
    two_guests,
    veth,
)

# Also for the limits, which use no driver but are best taken close to the figures that they bound.
SOFTIB = ("softib",)


def _udp(name: str, network: Network) -> Row:
    return Row(name, Job(network, program("sockets udp"), SOFTIB), "bandwidth", "MiB/s")


def _tcp(where: str, network: Network) -> Row:
    return Row(f"TCP, {where}", Job(network, measures.tcp, SOFTIB), "bandwidth", "MiB/s")


_KERNEL = Job(veth, measures.copy_and_crc, SOFTIB)
COPY = Row("One copy", _KERNEL, "copy", "MiB/s")
CRC_1K = Row("crc32_le, 1 KiB at a time", _KERNEL, "crc_1k", "MiB/s")
UDP_NO_OFFLOAD = _udp("UDP, offload off", no_offload)
UDP_LOSSY = _udp("UDP, through the bridge that loses 1%", lossy)
TCP = {
    network: _tcp(where, network)
    for where, network in (
        ("ordinary link", ordinary),
        ("two guests", two_guests),
        ("10 ms round trip", long_path),
        ("veth", veth),
        ("veth at MTU 9000", jumbo),
    )
}
_NVME_OVER_TCP = Job(one_device, partial(measures.nvme_disk, transport="tcp"), SOFTIB)
NVME_READS = Row("NVMe over TCP, 4 KiB random reads", _NVME_OVER_TCP, "iops", "1000/s", scale=0.001)
NVME_WRITES = Row("NVMe over TCP, 128 KiB writes", _NVME_OVER_TCP, "bandwidth", "MiB/s")

LIMITS = (COPY, CRC_1K, UDP_NO_OFFLOAD, UDP_LOSSY, *TCP.values(), NVME_READS, NVME_WRITES)

_ONE_COPY = Limit("one copy", (COPY,))
_LIMIT_ON: dict[Network, Limit] = {
    **{each: Limit("TCP", (TCP[each],), 0.7) for each in (ordinary, two_guests, long_path)},
    **{each: Limit("TCP", (TCP[each],)) for each in (veth, jumbo)},
    no_offload: Limit("UDP and CRC", (UDP_NO_OFFLOAD, CRC_1K, CRC_1K)),
    lossy: Limit("UDP and CRC", (UDP_LOSSY, CRC_1K, CRC_1K)),
    one_device: _ONE_COPY,
    three_switches: _ONE_COPY,
}


def _bandwidth(verb: str, where: str, network: Network, ratio: float | None = None) -> Row:
    job = Job(network, perftest(f"ib_{verb.lower()}_bw -s 65536 {TIMED}"))
    target = ratio_at_least(ratio) if ratio else None
    return Row(f"64 KiB {verb}, {where}", job, BANDWIDTH, "MiB/s", target, _LIMIT_ON[network])


_VERBS = "WRITE", "SEND", "READ"
_RATE = Job(veth, perftest(f"ib_write_bw -s 64 {TIMED}"))
_LATENCY = Job(veth, perftest("ib_send_lat -s 64 -n 5000"))
_NVME = Job(one_device, measures.nvme_disk)
_QP_CYCLE = Job(veth, program("objects qp_cycle"))
_REGION_CYCLE = Job(veth, program("objects region_cycle"))
_IDLE = Job(veth, measures.idle_qps)
_LARGE_WRITES = Job(one_device, perftest(f"ib_write_bw -s {2**20} {TIMED}"))

SPEED = (
    *(_bandwidth(verb, "ordinary link", ordinary) for verb in _VERBS),
    _bandwidth("WRITE", "two guests", two_guests, 4),
    _bandwidth("WRITE", "10 ms round trip", long_path),
    _bandwidth("WRITE", "veth", veth, 8),
    *(_bandwidth(verb, "veth", veth, 4) for verb in ("SEND", "READ")),
    _bandwidth("WRITE", "veth at MTU 9000", jumbo, 3.5),
    *(_bandwidth(verb, "veth at MTU 9000", jumbo, 2.5) for verb in ("SEND", "READ")),
    Row("64-byte WRITE rate", _RATE, "MsgRate[Mpps]", "1000/s", ratio_at_least(3), scale=1000),
    Row("64-byte SEND latency, median", _LATENCY, "t_typical[usec]", "µs", ratio_at_most(0.4)),
    Row("64-byte SEND latency, p99", _LATENCY, "99% percentile[usec]", "µs", ratio_at_most(1 / 3)),
    _bandwidth("WRITE", "one device", one_device, 15),
    Row(
        "1 MiB WRITE, one device",
        _LARGE_WRITES,
        BANDWIDTH,
        "MiB/s",
        limit=Limit("one copy", (COPY,), 0.7),
    ),
    _bandwidth("WRITE", "three switches", three_switches, 15),
    _bandwidth("WRITE", "offload off", no_offload, 1.5),
    _bandwidth("WRITE", "1% loss", lossy, 3),
    Row(
        "NVMe-oF, 4 KiB random reads",
        _NVME,
        "iops",
        "1000/s",
        ratio_at_least(1.5),
        Limit("TCP", (NVME_READS,), 1),
        scale=0.001,
    ),
    Row(
        "NVMe-oF, 128 KiB writes",
        _NVME,
        "bandwidth",
        "MiB/s",
        ratio_at_least(2),
        Limit("TCP", (NVME_WRITES,)),
    ),
    Row("Create, connect and destroy a QP", _QP_CYCLE, "microseconds", "µs", ratio_at_most(1)),
    Row("Register and free 64 KiB", _REGION_CYCLE, "microseconds", "µs", ratio_at_most(1)),
    Row("Kernel memory of an idle QP", _IDLE, "kib", "KiB", ratio_at_most(1)),
    Row("Kernel memory of an idle QP, beyond its rings", _IDLE, "beyond_rings", "KiB", at_most(4)),
)

_MANY = Job(veth, measures.many_qps, SOFTIB)
_FAIRNESS = Job(veth, program("fairness writes qps=1000"), SOFTIB)
_PINNED = Job(veth, measures.pinned_pairs, SOFTIB)
_CHECKED = Job(veth, measures.checked, SOFTIB)
_LARGE = Job(veth, program(f"objects large_region size={2**31}"))

SCALING = (
    Row("1,000 QPs, bandwidth", _MANY, "many", "MiB/s", limit=_LIMIT_ON[veth]),
    Row("1,000 QPs against one", _MANY, "percent", "%", at_least(80)),
    Row("1,000 QPs, the slowest against the mean", _FAIRNESS, "slowest_percent", "%", at_least(50)),
    Row("Two pinned pairs, bandwidth", _PINNED, "two", "MiB/s"),
    Row("Two pinned pairs against one", _PINNED, "gain", "times", at_least(1.6)),
    Row("64 KiB WRITE, checked against unchecked", _CHECKED, "percent", "%", at_least(33.4)),
    Row("Timers and deferred work of an idle device", _IDLE, "callbacks", "1/s", at_most(0)),
    Row("Register 2 GiB, time", _LARGE, "milliseconds", "ms"),
    Row("Register 2 GiB, time against a tenth of it", _LARGE, "growth", "times", at_most(13)),
    Row("Register 2 GiB, memory beyond ib_umem's", _LARGE, "bytes_a_page", "B/page", at_most(16)),
)

# By the host's clock, an emulated guest is too slow to be both ends and the router.
_INCAST = Job(marking_router, program("incast writes qps=8", timeout=900), counting=True)
_SHARED = "Eight senders into 100 Mbit/s with ECN"

CONGESTION = (
    Row(f"{_SHARED}, payload", _INCAST, "payload_megabits", "Mbit/s", at_least(85)),
    Row(f"{_SHARED}, furthest from the mean", _INCAST, "deviation_percent", "%", at_most(25)),
    Row(f"{_SHARED}, packets resent", _INCAST, "resent_percent", "%", at_most(1)),
    Row(f"{_SHARED}, resent while they start", _INCAST, "resent_at_the_start", "packets"),
    Row(f"{_SHARED}, connections broken", _INCAST, "failed", "QPs", at_most(0)),
)

_QPS = Job(veth, program("scale qps count=10000", timeout=400), SOFTIB)
_REGIONS = Job(veth, program("scale regions count=100000", timeout=400), SOFTIB)
_LINKS = Job(scratch, scale.links, SOFTIB)
_CONTAINERS = Job(scratch, scale.containers, SOFTIB)

MANY_OBJECTS = (
    Row("10,000 connected QPs, time for each", _QPS, "microseconds", "µs"),
    Row("10,000 connected QPs, against a tenth as many", _QPS, "growth", "times", at_most(2)),
    Row("100,000 regions, time for each", _REGIONS, "microseconds", "µs"),
    Row("100,000 regions, against a tenth as many", _REGIONS, "growth", "times", at_most(2)),
    Row("64 links, time for each", _LINKS, "seconds", "ms", scale=1000),
    Row("64 links, against a tenth as many", _LINKS, "growth", "times", at_most(2)),
    Row("100 containers with a link each, memory", _CONTAINERS, "mebibytes", "MiB", at_most(500)),
)

_OPENSM = Job(scratch, subnets.large_tree, SOFTIB)
_LOADING = Job(scratch, subnets.loading, SOFTIB)
_NEW = Job(scratch, subnets.two_new_hcas, SOFTIB)
_LARGEST = Job(scratch, subnets.largest_sweep, SOFTIB)

FABRIC = (
    Row("OpenSM, 2,048 adapters", _OPENSM, "softib", "s"),
    Row("OpenSM, 2,048 adapters, on ibsim", _OPENSM, "ibsim", "s"),
    Row("OpenSM, 2,048 adapters, against ibsim", _OPENSM, "ratio", "times", at_most(1)),
    Row("Embedded manager, 2,048 adapters", _OPENSM, "embedded", "s"),
    Row(
        "Embedded manager, 2,048 adapters, gain over ibsim", _OPENSM, "gain", "times", at_least(10)
    ),
    Row("Two new HCAs, OpenSM", _NEW, "opensm", "ms", scale=1000),
    Row("Two new HCAs, embedded manager", _NEW, "embedded", "ms", scale=1000),
    Row("Two new HCAs, against OpenSM", _NEW, "ratio", "times", at_most(0.1)),
    Row("Sweep 10,000 nodes, time", _LARGEST, "seconds", "s"),
    Row("Sweep 10,000 nodes, memory", _LARGEST, "mib", "MiB"),
    Row("Load 10,000 nodes, time", _LOADING, "seconds", "s"),
    Row("Load 10,000 nodes, time against a tenth", _LOADING, "time_growth", "times", at_most(13)),
    Row(
        "Load 10,000 nodes, memory against a tenth", _LOADING, "memory_growth", "times", at_most(13)
    ),
    Row("Load 10,000 nodes, memory for each stub", _LOADING, "kib_a_stub", "KiB", at_most(4)),
)

_CABLE, _HOT_SPOT, _WEIGHTS, _DISJOINT = (
    Job(one_device, measure, SOFTIB)
    for measure in (cables.one_cable, cables.incast, cables.weights, cables.disjoint_paths)
)

CABLES = (
    Row("Cable of 100 Mbit/s, error of perftest's rate", _CABLE, "rate_error", "%", at_most(10)),
    Row("Cable of 5 ms, error of the round trip", _CABLE, "delay_error", "%", at_most(10)),
    Row("Cable with four senders, error of a quarter", _HOT_SPOT, "share_error", "%", at_most(20)),
    Row("Cable upstream, use on the same VL", _HOT_SPOT, "same_lane", "%", at_most(50)),
    Row("Cable upstream, use on another VL", _HOT_SPOT, "other_lane", "%", at_least(90)),
    Row("Cable with weights of 3:1, error of the ratio", _WEIGHTS, "error", "%", at_most(20)),
    Row("Plain cables, two disjoint paths against one", _DISJOINT, "gain", "times", at_least(1.7)),
)


def _instructions(work: str, network: Network, case: str, most: float | None = None) -> Row:
    job = Job(network, program(f"instructions {case}"), counting=True)
    target = ratio_at_most(most) if most else None
    return Row(f"Instructions, {work}", job, "instructions", "each", target)


INSTRUCTIONS = (
    _instructions("64 KiB WRITE, ordinary link", ordinary, "write size=65536"),
    _instructions("64 KiB WRITE, veth", veth, "write size=65536"),
    _instructions("64 KiB READ, veth", veth, "read size=65536"),
    _instructions("64-byte WRITE", veth, "write size=64"),
    _instructions("64-byte SEND round trip", veth, "round_trip size=64", 0.42),
    _instructions("64 KiB WRITE, one device", one_device, "write size=65536"),
    _instructions("1 MiB WRITE, one device", one_device, f"write size={2**20}"),
    _instructions("64 KiB WRITE, three switches", three_switches, "write size=65536"),
    _instructions("64 KiB WRITE, offload off", no_offload, "write size=65536"),
)

SECTIONS = {
    "Beside rdma_rxe": SPEED,
    "Scaling": SCALING,
    "Congestion": CONGESTION,
    "Many objects": MANY_OBJECTS,
    "Fabrics": FABRIC,
    "Cables": CABLES,
    "Instructions for an operation, at both ends": INSTRUCTIONS,
    "Without RDMA": LIMITS,
}
ROWS = [row for section in SECTIONS.values() for row in section]


def matching(pattern: str) -> list[Row]:
    return [row for row in ROWS if re.search(pattern, row.name, re.IGNORECASE)]


def with_limits(rows: list[Row]) -> list[Row]:
    needed = {each for row in rows if row.limit for each in row.limit.passes}
    return [row for row in ROWS if row in rows or row in needed]


def listing(rows: list[Row]) -> str:
    return "".join(f"\n  {row.name}" for row in rows)
