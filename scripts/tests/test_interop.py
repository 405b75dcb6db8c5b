# SPDX-License-Identifier: GPL-2.0
"""A softib guest against an rdma_rxe guest, with each as the client."""

import pytest

from harness import perftest_report, tools


@pytest.fixture(params=["to_rxe", "from_rxe"])
def ends(request, cabled_to_rxe):
    """The client, then the server."""
    return cabled_to_rxe.ends if request.param == "to_rxe" else cabled_to_rxe.ends[::-1]


@pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])
def test_rping_with_rxe(ends, cabled_to_rxe, ip_version):
    # An odd size, of many packets, so that the last is padded.
    output = tools.rping(*ends, "-C 5 -S 60001", ip_version).wait()

    assert output.count("ping data") == 5
    counters = cabled_to_rxe.left.counters()
    assert (counters["icrc_errors"], counters["malformed_pkts"]) == (0, 0)


@pytest.mark.parametrize(
    "command",
    [
        "ib_send_bw",
        "ib_send_bw -c UD",
        "ib_send_bw -c UC -s 4097",
        "ib_send_bw --use-srq",
        "ib_write_bw",
        "ib_write_bw -c UC -s 4097 --write_with_imm",
        "ib_write_bw --write_with_imm",
        "ib_read_bw",
        "ib_atomic_bw -A FETCH_AND_ADD",
        "ib_atomic_bw -A CMP_AND_SWAP",
    ],
    ids=lambda command: command.replace(" ", ""),
)
def test_perftest_with_rxe(ends, command):
    (row,) = perftest_report.parse(tools.perftest(*ends, f"{command} -n 20").wait())

    assert sum(end.counters()["rcvd_bytes"] for end in ends) >= 20 * row["#bytes"]
