# SPDX-License-Identifier: GPL-2.0
"""Debian's unmodified RDMA tools, between two namespaces."""

import pytest

from harness import nvme, perftest_report, tools

# Each tool, and which of the options under test it has.
PERFTEST = {
    "ib_send_bw": ["-R", "-e", "-b", "-q 8", "-a", "-c UD"],
    "ib_write_bw": ["-R", "-b", "-q 8", "-a"],
    "ib_read_bw": ["-R", "-e", "-b", "-q 8", "-a"],
    "ib_atomic_bw": ["-R", "-e", "-b", "-q 8"],
    "ib_send_lat": ["-R", "-e", "-a"],
    "ib_write_lat": ["-R", "-a"],
    "ib_read_lat": ["-R", "-e", "-a"],
}
PERFTEST_COMMANDS = [
    f"{tool} {option}".strip() for tool, options in PERFTEST.items() for option in ["", *options]
]
ALL_SIZES = [2**power for power in range(1, 24)]

both_ip_versions = pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])


def without_spaces(command):
    return command.replace(" ", "")


@pytest.mark.parametrize("command", PERFTEST_COMMANDS, ids=without_spaces)
def test_perftest(pair, command):
    every_size = command.endswith("-a")
    iterations = 5 if every_size else 50

    rows = perftest_report.parse(tools.perftest(*pair.ends, f"{command} -n {iterations}").wait())

    if every_size:
        assert [row["#bytes"] for row in rows] == ALL_SIZES
    else:
        assert len(rows) == 1
    # perftest would be content with a device that completed its work without sending it.
    moved = sum(end.counters()["rcvd_bytes"] for end in pair.ends)
    assert moved >= sum(row["#bytes"] * iterations for row in rows)


@both_ip_versions
@pytest.mark.parametrize("command", ["ibv_rc_pingpong -c", "ibv_ud_pingpong"], ids=without_spaces)
def test_pingpong(pair, command, ip_version):
    exchange = tools.pingpong(*pair.ends, f"{command} -n 100", ip_version)

    assert "100 iters in" in exchange.wait()
    # The tool reports wrong data, but still succeeds.
    assert "invalid data" not in exchange.client.output + exchange.server.output


@both_ip_versions
@pytest.mark.parametrize("size", [64, 60000])
def test_rping(pair, size, ip_version):
    output = tools.rping(*pair.ends, f"-C 5 -S {size}", ip_version).wait()

    assert output.count("ping data") == 5


@both_ip_versions
@pytest.mark.parametrize("tool", ["ucmatose", "udaddy"])
def test_rdma_cm_example(pair, tool, ip_version):
    output = tools.cm_example(*pair.ends, f"{tool} -c 2", ip_version).wait()

    assert "data transfers complete" in output


def test_nvme_id_ctrl(lone):
    with nvme.ram_disk_target(lone) as target, nvme.connected_disk(lone, target) as disk:
        output = lone.run(f"nvme id-ctrl {disk}").output

    assert nvme.NQN in output


def test_many_short_connections_keep_their_last_ack(pair):
    """A server that tears down as soon as it has its last message must still acknowledge it."""
    for _ in range(10):
        tools.perftest(*pair.ends, "ib_send_bw -R -n 5").wait()

    assert [end.counters()["retry_exceeded_err"] for end in pair.ends] == [0, 0]
