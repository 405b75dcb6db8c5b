# SPDX-License-Identifier: GPL-2.0
"""UCX, libfabric and qperf, each with its own test program."""

import re

import pytest

from harness import tools, traffic

UCX_PORT, LIBFABRIC_PORT, QPERF_PORT = 13337, 47592, 19765
ROUNDS = 10


def exchange(pair, port, command):
    """Runs a server and its client, with {link} filled in. Returns the output and what crossed."""
    client, server = pair.ends
    with traffic.measure(server) as carried:
        listener = server.start(command.format(link=server.link))
        server.wait_for_tcp_listener(listener, port)
        caller = client.start(f"{command.format(link=client.link)} {server.ipv4}")
        output = tools.Exchange(caller, listener).wait()
    return output, carried


# Each is a test of ucx_perftest, the layout of its data, and its size.
UCT_RC = [
    ("am_lat", "short", 8),
    ("am_bw", "bcopy", 4097),
    ("am_bw", "zcopy", 4097),
    ("put_lat", "short", 8),
    ("put_bw", "zcopy", 65537),
    ("get", "zcopy", 65537),
    ("fadd", "short", 8),
    ("cswap", "short", 8),
]
UCT_UD = [("am_lat", "short", 8), ("am_bw", "bcopy", 1000), ("am_bw", "zcopy", 1000)]


# ucx_perftest does not look at the data. test_mpi.py does, over both transports.
@pytest.mark.parametrize(
    ("transport", "tests"), [("rc_verbs", UCT_RC), ("ud_verbs", UCT_UD)], ids=["rc", "ud"]
)
def test_ucx(guest, pair, transport, tests):
    batch = {f"{test}.{how}": f"-t {test} -D {how} -s {size}" for test, how, size in tests}
    guest.write("/tmp/batch", "".join(f"{name} {options}\n" for name, options in batch.items()))

    # Without -P 0, Debian's build expects to be started by mpirun.
    output, carried = exchange(
        pair,
        UCX_PORT,
        f"ucx_perftest -P 0 -x {transport} -d {{link}}:1 -n {ROUNDS} -w 0 -f -v -b /tmp/batch",
    )

    assert re.findall(rf"^(\S+), *{ROUNDS},", output, re.MULTILINE) == list(batch)
    assert carried.sent + carried.received >= ROUNDS * sum(size for _, _, size in tests)


@pytest.mark.parametrize(
    ("options", "largest", "size"),
    [
        pytest.param("-p verbs -e msg -d {link}", "1m", 1 << 20, id="msg"),
        pytest.param("-p verbs -e dgram -d {link}-dgram", "1k", 1 << 10, id="dgram"),
        pytest.param("-p 'verbs;ofi_rxm' -e rdm -m tagged -d {link}", "1m", 1 << 20, id="rxm"),
    ],
)
def test_libfabric(pair, options, largest, size):
    # -c checks the data of every size.
    output, carried = exchange(pair, LIBFABRIC_PORT, f"fi_pingpong -c -I 3 {options}")

    assert output.splitlines()[-1].split()[:3] == [largest, "3", "=3"]
    assert min(carried.sent, carried.received) >= 3 * size


# qperf puts no GID in an address, so on RoCE only its RC tests work, which can use rdma_cm.
# The last two check the results of their atomics.
QPERF_TESTS = [
    "rc_bw",
    "rc_bi_bw",
    "rc_lat",
    "rc_rdma_read_bw",
    "rc_rdma_write_bw",
    "rc_rdma_write_poll_lat",
    "ver_rc_compare_swap",
    "ver_rc_fetch_add",
]


def test_qperf(pair):
    client, server = pair.ends
    server.wait_for_tcp_listener(server.start("qperf"), QPERF_PORT)

    with traffic.measure(server) as carried:
        # The default timeout of five seconds would expire on a busy machine.
        output = client.run(
            f"qperf {server.ipv4} --use_cm 1 --time 1 --timeout 120 --msg_size 4097"
            f" --unify_units --precision 12 --verbose_more_stat {' '.join(QPERF_TESTS)}"
        ).output

    assert re.findall(r"^(\w+):$", output, re.MULTILINE) == QPERF_TESTS
    delivered = sum(map(int, re.findall(r"recv_bytes += +(\d+) bytes", output)))
    assert carried.sent + carried.received >= delivered > 0
