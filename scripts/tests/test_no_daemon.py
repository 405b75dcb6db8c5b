# SPDX-License-Identifier: GPL-2.0
"""The stock tools with only the embedded manager, on the default switch and on a fat tree."""

import re

import pytest

from harness import fabric, fio, ipoib, srp, tools, traffic
from harness.shared_network import Layout

SHAPES = {"default": None, "tree": fabric.FAT_TREE}
LAYOUTS = {
    name: Layout(lambda driver, shape=shape: fabric.embedded_pair(driver, shape).with_ipoib())
    for name, shape in SHAPES.items()
}


@pytest.fixture(scope="module", params=SHAPES)
def layout(request):
    return LAYOUTS[request.param]


def values(text, name):
    return re.findall(rf"^\s*{name}\.+(.*)$", text, re.MULTILINE)


@pytest.mark.parametrize("options", ["", "-R"], ids=["by_lid", "cm"])
def test_perftest(network, layout, options):
    with network.use(layout) as pair, traffic.measure(pair.right) as carried:
        tools.perftest(*pair.ends, f"ib_write_bw {options} -s 4096 -n 200").wait()
    assert carried.received >= 200 * 4096


def test_rping(network, layout):
    with network.use(layout) as pair:
        assert tools.rping(*pair.ends, "-C 5").wait().count("ping data") == 5


def test_ipoib_in_datagram_mode(network, layout):
    with network.use(layout) as pair:
        ipoib.carry_everything(*pair.ends)


def test_multicast(network, layout):
    with network.use(layout) as pair:
        ipoib.multicast(*pair.ends)


def test_saquery(network, layout):
    with network.use(layout) as pair:
        ask, nodes = pair.right.diagnose, pair.fabric.nodes().values()
        records = ask("saquery")
        assert sorted(values(records, "node_guid")) == sorted(node["guid"] for node in nodes)
        assert {node["description"] for node in nodes} == set(values(records, "NodeDescription"))
        ports = sum(node["ports"] + (node["type"] == "switch") for node in nodes)
        assert ask("saquery", "PIR").count("PortInfoRecord dump") == ports
        assert len(values(ask("saquery", "-p"), "dlid")) == len(nodes) ** 2
        path = ask("saquery", f"--src-to-dst {pair.right.lid}:{pair.left.lid}")
        assert (values(path, "dlid"), values(path, "rate")) == ([str(pair.left.lid)], ["0x87"])
        assert "ff12:401b:ffff::ffff:ffff" in values(ask("saquery", "-g"), "MGID")
        assert len(set(values(ask("saquery", "--smkey 1 -m 0xc000"), "PortGid"))) == 2
        assert values(ask("saquery", "-c"), "Class version") == ["2"]
        assert values(ask("saquery", "-s"), "EndPortLid") == [str(pair.left.lid)]


def test_sminfo_and_the_status_agree(network, layout):
    with network.use(layout) as pair:
        left, nodes = pair.left, pair.fabric.nodes().values()
        assert f"sm lid {left.lid} sm guid {left.guid:#x}," in pair.right.diagnose("sminfo")
        switches = sum(node["type"] == "switch" for node in nodes)
        assert pair.fabric.status()["managers"] == [
            {
                "kind": "embedded",
                "hca": "hca0",
                "port": 1,
                "guid": f"{left.guid:#018x}",
                "lid": left.lid,
                "switches": switches,
                "adapter_ports": len(nodes) - switches,
            }
        ]
        assert f"hca0/1, LID {left.lid}: embedded" in left.run("softibctl sm status").output


def test_srp_daemon_hears_of_a_target(network, layout):
    with network.use(layout, keep=False) as pair:
        initiator, end = pair.right, pair.left
        guest = end.guest
        guest.run("modprobe -r ib_srpt; modprobe ib_srp")
        pair.fabric.settle()
        # With no rescans, only a report can tell it.
        daemon = guest.start("stdbuf -oL srp_daemon -c -a -V -i hca1 -p 1 -f /dev/null")
        daemon.wait_for_output("Advanced SM")

        name = guest.read(f"{initiator.sysfs}/ports/1/gids/0").split(":", 4)[-1]
        with srp.ram_disk_target(end, name):
            daemon.wait_for_output(f"{end.guid:016x},pkey=ffff,service_id")
            login = re.search(rf"id_ext=.*dgid=\w*{end.guid:016x},.*", daemon.output)[0]
            with srp.connected_disk(initiator, srp.Target(login)) as disk:
                assert fio.verify_every_size(guest, disk) > 0
        guest.run("modprobe -r ib_srpt")


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_ipoib_in_connected_mode(network, shape):
    connected = Layout(lambda driver: fabric.embedded_pair(driver, shape).with_ipoib("connected"))
    with network.use(connected) as pair:
        ipoib.carry_everything(*pair.ends)
        assert "type RC state RTS" in pair.left.run("rdma resource show qp link hca0").output
