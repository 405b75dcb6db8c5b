# SPDX-License-Identifier: GPL-2.0
"""infiniband-diags on a fat tree. A leaf has an HCA on port 1, a stub on 2, then the spines."""

import re

from harness import fabric, tools
from harness.shared_network import Layout
from harness.waiting import wait_until

TREE = Layout(fabric.managed_pair)
SWITCHES = "leaf0", "leaf1", "spine0", "spine1"
NAMES = {*SWITCHES, "hca0", "hca1", "hca2", "hca3"}


def fields(text):
    return dict(re.findall(r"^\s*(\w+):?\.+(.*)$", text, re.MULTILINE))


def lids(pair):
    records = map(fields, pair.left.diagnose("saquery").split("NodeRecord dump:")[1:])
    return {record["NodeDescription"]: int(record["lid"]) for record in records}


def trace(pair):
    """The ports, each a node and a number, by which packets from hca0 to hca1 leave and enter."""
    text = pair.left.diagnose("ibtracert", f"{pair.left.lid} {pair.right.lid}")
    hops = re.findall(r'^\[(\d+)\] -> .*\[(\d+)\] lid .* "(\w+)"', text, re.MULTILINE)
    nodes = ["hca0", *(node for _, _, node in hops)]
    exits = [(node, int(hop[0])) for node, hop in zip(nodes, hops, strict=False)]
    return exits, [(node, int(port)) for _, port, node in hops]


def port_counters(pair, addresses):
    counters = {}
    for name, lid in addresses.items():
        text = pair.left.diagnose("perfquery", f"-x {lid} {'1-4' if name in SWITCHES else 1}")
        for each in map(fields, text.split("# Port extended counters")[1:]):
            counters[name, int(each["PortSelect"])] = each
    return counters


def test_ibstat(network):
    with network.use(TREE) as pair:
        text = pair.right.run("ibstat hca1 1").output
        for line in [
            "State: Active",
            "Physical state: LinkUp",
            "Rate: 40",
            f"Base lid: {pair.right.lid}",
            f"SM lid: {pair.left.lid}",
            f"Port GUID: {pair.right.guid:#018x}",
            "Link layer: InfiniBand",
        ]:
            assert f"{line}\n" in text


def test_saquery(network):
    with network.use(TREE) as pair:
        addresses = lids(pair)
        assert addresses.keys() == NAMES
        assert [addresses["hca0"], addresses["hca1"]] == [pair.left.lid, pair.right.lid]
        path = fields(
            pair.right.diagnose("saquery", f"--src-to-dst {pair.right.lid}:{pair.left.lid}")
        )
        assert (int(path["dlid"]), path["pkey"], path["rate"]) == (pair.left.lid, "0xFFFF", "0x87")


def test_smpquery(network):
    with network.use(TREE) as pair:
        addresses, nodes = lids(pair), pair.fabric.nodes()
        for name, kind, ports, route in [
            ("hca0", "Channel Adapter", 1, "0"),
            ("spine1", "Switch", 4, "0,1,4"),
            ("hca3", "Channel Adapter", 1, "0,1,3,2,2"),
            ("hca1", "Channel Adapter", 1, "0,1,4,2,1"),
        ]:
            for address in f"nodeinfo {addresses[name]}", f"-D nodeinfo {route}":
                info = fields(pair.left.diagnose("smpquery", address))
                assert (info["NodeType"], int(info["NumPorts"]), info["Guid"]) == (
                    kind,
                    ports,
                    nodes[name]["guid"],
                )
        switch = fields(pair.left.diagnose("smpquery", f"switchinfo {addresses['leaf1']}"))
        assert int(switch["LinearFdbTop"]) == max(addresses.values())
        assert " 0: 0xffff 0x0000" in pair.left.diagnose("smpquery", f"pkeys {pair.right.lid}")


def test_iblinkinfo(network):
    with network.use(TREE) as pair:
        links = re.findall(
            r'"\s*(\w+)"\s+\d+\s+(\d+)\[.*Active/\s*LinkUp\)==>.*\s(\d+)\[.*"(\w+)"',
            pair.left.diagnose("iblinkinfo", "--line"),
        )
        assert {(name, port, f"{peer}/{far}") for name, port, far, peer in links} == {
            (name, port, cable["peer"])
            for name, node in pair.fabric.nodes().items()
            for port, cable in node["cables"].items()
        }


def test_ibtracert_follows_the_tables_of_ibroute(network):
    with network.use(TREE) as pair:
        addresses, (exits, entries) = lids(pair), trace(pair)
        assert [node.rstrip("01") for node, _ in entries] == ["leaf", "spine", "leaf", "hca"]
        for switch, port in exits[1:]:
            assert f"{pair.right.lid:#06x} {port:03} " in pair.left.diagnose(
                "ibroute", addresses[switch]
            )


def test_counters_rise_on_the_traced_ports_alone(network):
    with network.use(TREE) as pair:
        addresses, (exits, entries) = lids(pair), trace(pair)
        before = port_counters(pair, addresses)
        tools.perftest(*pair.ends, "ib_write_bw -s 65536 -n 256").wait()
        after = port_counters(pair, addresses)

    payload_words = 256 * 65536 // 4
    for counter, ports in ("PortXmitData", exits), ("PortRcvData", entries):
        rises = {port: int(after[port][counter]) - int(before[port][counter]) for port in after}
        # The acknowledgements and these queries count too.
        assert {port for port, rise in rises.items() if rise > payload_words / 1000} == set(ports)
        assert all(payload_words < rises[port] < 1.01 * payload_words for port in ports)


def test_perfquery_resets(network):
    with network.use(TREE) as pair:
        port = f"{lids(pair)['leaf1']} 2"
        assert fields(pair.left.diagnose("perfquery", f"-r {port}"))["PortXmitPkts"] != "0"
        assert fields(pair.left.diagnose("perfquery", port))["PortXmitPkts"] == "0"


def test_ibping(network):
    with network.use(TREE) as pair:
        server = pair.right.start("ibping -C hca1 -P 1 --Server")
        ping = f"ibping -C hca0 -P 1 -c 1 {pair.right.lid}"
        wait_until(lambda: "Pong from" in pair.left.run(ping, check=False).output, "a pong")
        server.kill()
        server.wait(check=False)


def test_descriptions_reach_the_subnet_manager(network):
    with network.use(TREE, keep=False) as pair:
        pair.left.guest.write(f"{pair.right.sysfs}/node_desc", "from sysfs")
        pair.left.guest.write("/sys/kernel/config/softib/spine0/description", "from configfs")
        wait_until(
            lambda: {"from sysfs", "from configfs"} <= lids(pair).keys(), "the new descriptions"
        )


def test_ibportstate_and_ibqueryerrors(network):
    with network.use(TREE, keep=False) as pair:
        leaf = lids(pair)["leaf1"]
        assert "0 bad nodes found" in pair.left.diagnose("ibqueryerrors")

        pair.left.diagnose("ibportstate", f"{leaf} 1 disable")
        assert pair.right.port_state == "DOWN"
        pair.left.diagnose("ibportstate", f"{leaf} 1 width 1")
        pair.left.diagnose("ibportstate", f"{leaf} 1 enable")
        pair.right.wait_for_state("ACTIVE")

        assert pair.right.guest.read(f"{pair.right.sysfs}/ports/1/rate") == "10 Gb/sec (1X QDR)"
        errors = pair.left.run("ibqueryerrors -C hca0 -t 5000", check=False).output
        assert set(re.findall(r'^Errors for .*"(\w+)"', errors, re.MULTILINE)) == {"leaf1", "hca1"}
        assert errors.count("port 1: [LinkDownedCounter == 1]") == 2
