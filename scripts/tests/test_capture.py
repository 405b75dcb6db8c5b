# SPDX-License-Identifier: GPL-2.0
"""`softibctl capture`, as tshark reads it."""

import json
import signal
import subprocess
from dataclasses import replace

import pytest
from scapy.utils import RawPcapNgReader

from harness import fabric, probes, tools, topology, traffic
from harness.capture import expected_icrc
from harness.cases import Case
from harness.shared_network import Layout
from harness.topology import Pair
from harness.waiting import wait_until


def quiet_pair(driver):
    """ib_sa asks for ClassPortInfo a second after a port goes active, which would be captured."""
    pair = fabric.embedded_pair(driver)

    def has_asked(end):
        queue_pairs = json.loads(end.run(f"rdma -j resource show qp link {end.link}/1").output)
        return any(qp["type"] == "GSI" and qp["sq-psn"] > 0 for qp in queue_pairs)

    wait_until(lambda: all(map(has_asked, pair.ends)), "ib_sa's first queries")
    pair.fabric.settle()
    return pair


ROCE = Layout(topology.veth_pair)
NATIVE = Layout(quiet_pair)
KNOWN = Case("known_traffic", "four_requests")

MESSAGE = bytes(ord("a") + index % 23 for index in range(2501))
PIECES = [MESSAGE[:1024], MESSAGE[1024:2048], MESSAGE[2048:] + bytes(3)]
ACK = 0x11
# Opcode, PSN and padded payload.
EXPECTED = [
    *zip([0x00, 0x01, 0x02], [100, 101, 102], PIECES, strict=True),
    (ACK, 102, b""),
    *zip([0x06, 0x07, 0x08], [103, 104, 105], PIECES, strict=True),
    (ACK, 105, b""),
    (0x0C, 106, b""),
    *zip([0x0D, 0x0E, 0x0F], [106, 107, 108], PIECES, strict=True),
    (0x14, 109, b""),
    (0x12, 109, b""),
]
RESPONSES = range(0x0D, 0x13)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "capture.pcapng"


def record(end, file, action, options=""):
    process = probes.listen(end, f"-w {probes.CAPTURE_FILE} {options}")
    action()
    summary = probes.interrupt(process)[-1]
    file.write_bytes(end.guest.read_bytes(probes.CAPTURE_FILE))
    return summary


def dissect(file, *fields):
    """Those fields of each frame, all of which must have a BTH and nothing malformed."""
    always = ["infiniband.bth.opcode", "_ws.malformed", "ip.checksum.status"]
    command = ["tshark", "-r", file, "--disable-protocol", "rpcordma", "-T", "fields"]
    command += ["-o", "ip.check_checksum:TRUE", "-E", "occurrence=f"]
    # tshark prints a field only in the last column that asks for it.
    names = list(dict.fromkeys([*always, *fields]))
    command += [f"-e{name}" for name in names]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rows = [dict(zip(names, line.split("\t"), strict=True)) for line in output.splitlines()]
    for row in rows:
        assert row["infiniband.bth.opcode"], row
        assert not row["_ws.malformed"], row
        assert row["ip.checksum.status"] in ("", "1"), row
    return [[row[name] for name in fields] for row in rows]


def check_known_traffic(file, sends):
    """`sends` says whether the captured end has sent a packet with some opcode."""
    fields = (
        "infiniband.bth.opcode",
        "infiniband.bth.psn",
        "data.data",
        "frame.packet_flags_direction",
    )
    rows = dissect(file, *fields)

    assert [(int(op), int(psn), bytes.fromhex(data)) for op, psn, data, _ in rows] == EXPECTED
    assert [int(row[3], 0) == 2 for row in rows] == [sends(opcode) for opcode, *_ in EXPECTED]


SIDES = {
    "requester": lambda opcode: opcode not in RESPONSES,
    "responder": lambda opcode: opcode in RESPONSES,
    "both": lambda _: True,
}


def record_known_traffic(pair, side, ip_version, file):
    end = pair.right if side == "responder" else pair.left
    ends = Pair(end, end) if side == "both" else pair
    summary = record(end, file, lambda: KNOWN.run_between(ends, ip_version))
    assert (summary["captured"], summary["lost"]) == (len(EXPECTED), 0)
    check_known_traffic(file, SIDES[side])


@pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("side", SIDES)
def test_roce_as_ethernet(network, file, side, ip_version):
    with network.use(ROCE) as pair:
        record_known_traffic(pair, side, ip_version, file)

    with RawPcapNgReader(str(file)) as reader:
        packets = [frame[14:] for frame, _ in reader]
    assert [packet[-4:] for packet in packets] == [expected_icrc(packet) for packet in packets]
    assert {packet[0] >> 4 for packet in packets} == {ip_version}


def test_connection_management_shows(network, file):
    with network.use(ROCE) as pair:
        record(pair.left, file, lambda: tools.rping(*pair.ends, "-C 1").wait(), "--qp 1")

    attributes = [int(row[0], 0) for row in dissect(file, "infiniband.mad.attributeid")]
    assert [each for each in dict.fromkeys(attributes) if each != 0x11][:3] == [0x10, 0x13, 0x14]


def test_lines_count_and_pipe(network, file):
    with network.use(ROCE) as pair:
        guest = pair.left.guest
        text = guest.start("softibctl capture rxe1 --count 5")
        piped = guest.start(f"softibctl capture rxe0 -w - -c 3 -s 90 | cat > {probes.CAPTURE_FILE}")
        other_qp = probes.listen(pair.left, "--qp 0xfffffe")
        for process in text, piped:
            process.wait_for_output("Capturing")
        KNOWN.run_between(pair)

        lines = text.wait().output.splitlines()
        piped.wait()
        file.write_bytes(guest.read_bytes(probes.CAPTURE_FILE))
        assert probes.interrupt(other_qp) == [{"captured": 0, "lost": 0, "device_removed": False}]

    assert " in  10.0.0.1 > 10.0.0.2 RC_SEND_LAST qp=" in lines[3]
    assert lines[3].endswith(" psn=102 payload=453 ack_request")
    assert " out 10.0.0.2 > 10.0.0.1 RC_ACK qp=" in lines[4]
    assert lines[5].endswith(" length=2501 payload=1024")
    assert lines[6:] == ["5 captured, 0 lost."]
    lengths = dissect(file, "frame.cap_len", "frame.len")
    assert lengths == [["90", "1082"], ["90", "1082"], ["90", "514"]]


def test_a_slow_reader_loses_packets_and_is_told(network):
    with network.use(ROCE) as pair:
        capture = probes.listen(pair.left, "--buffer 64KiB")
        with traffic.measure(pair.left) as grown:
            capture.kill(signal.SIGSTOP)
            tools.perftest(*pair.ends, "ib_write_bw -s 65536 -n 20").wait()
            capture.kill(signal.SIGCONT)
            capture.wait_for_output("RC_WRITE_MIDDLE")
            KNOWN.run_between(pair)
            *packets, summary = probes.interrupt(capture)

    assert summary["captured"] + summary["lost"] == grown["sent_pkts"] + grown["rcvd_pkts"]
    assert sum(packet["lost_before"] for packet in packets) == summary["lost"] > 1000
    assert not any("bad_icrc" in packet or "malformed" in packet for packet in packets)


@pytest.mark.parametrize("ip_version", [4, 6], ids=["lid", "grh"])
@pytest.mark.parametrize("side", SIDES)
def test_native_as_erf(network, file, side, ip_version):
    with network.use(NATIVE) as pair:
        record_known_traffic(pair, side, ip_version, file)
        lids = {pair.left.lid} | ({pair.right.lid} if side != "both" else set())

    rows = dissect(file, "infiniband.lrh.slid", "infiniband.lrh.lnh", "infiniband.variant.crc")
    assert {int(row[0]) for row in rows} == lids
    assert {int(row[1], 0) for row in rows} == {3 if ip_version == 6 else 2}
    assert all(row[2] for row in rows)


@pytest.mark.parametrize(
    ("port", "side"), [("leaf0/1", "responder"), ("leaf1/1", "requester")], ids=["first", "last"]
)
@pytest.mark.parametrize("shape", ["--plain", "--rate 40mbit"], ids=["plain", "timed"])
def test_a_switch_port_shows_both_directions(network, file, port, side, shape):
    with network.use(NATIVE) as pair:
        pair.fabric.control(f"shape {port} {shape}")
        summary = record(replace(pair.left, link=port), file, lambda: KNOWN.run_between(pair))
        pair.fabric.control(f"shape {port} --plain")

    assert (summary["captured"], summary["lost"]) == (len(EXPECTED), 0)
    check_known_traffic(file, SIDES[side])
    assert {row[0] for row in dissect(file, "frame.interface_name")} == {port}


def test_a_capture_does_not_turn_direct_copies_off(network):
    """The sender runs the responder's step for a direct copy, where packets would need its task."""
    messages = 50
    with network.use(NATIVE) as pair:
        capture = probes.listen(pair.right, "-w /dev/null")
        with traffic.measure(pair.right) as grown:
            tools.perftest(*pair.ends, f"ib_write_bw -s 65536 -t 1 -n {messages}").wait()
        summary = probes.interrupt(capture)[-1]

    assert grown["rcvd_pkts"] >= 16 * messages
    assert summary["captured"] + summary["lost"] == grown["sent_pkts"] + grown["rcvd_pkts"]
    assert grown["tasklet_runs"] + grown["inline_runs"] < messages / 2


def test_mads_of_managers_and_tools(network, file):
    def manage():
        pair.left.run("softibctl sm sweep")
        pair.right.diagnose("saquery", "NR")
        pair.left.diagnose("perfquery", f"{pair.right.lid} 1")

    with network.use(NATIVE) as pair:
        before = pair.fabric.settle()["smps"]["sent"]
        record(pair.left, file, manage)
        smps = pair.fabric.settle()["smps"]["sent"] - before

    rows = dissect(file, "infiniband.mad.mgmtclass", "infiniband.mad.method")
    seen = [(int(kind, 0), int(method, 0)) for kind, method in rows]
    assert seen.count((0x81, 0x01)) + seen.count((0x81, 0x02)) == seen.count((0x81, 0x81)) == smps
    assert {(0x03, 0x12), (0x03, 0x92), (0x04, 0x01), (0x04, 0x81)} <= set(seen)


def test_faults_show_as_on_a_cable(network):
    with network.use(NATIVE) as pair:
        with (
            probes.printed(pair.left) as packets,
            probes.injected(pair.left, "duplicate --opcode send-first --nth 1"),
            probes.injected(pair.left, "corrupt --opcode write-middle --nth 1"),
        ):
            KNOWN.run_between(pair)

        assert [packet["psn"] for packet in packets[:2]] == [100, 100]
        assert [packet["psn"] for packet in packets if "bad_icrc" in packet] == [104]
        assert [(it["psn"], it["nak"]) for it in packets if "nak" in it] == [(104, "sequence")]
