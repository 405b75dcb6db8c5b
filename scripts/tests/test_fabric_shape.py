# SPDX-License-Identifier: GPL-2.0
"""`softibctl` gives cables their shapes, keeps those in files, and shows the links' load."""

import json
import re

import pytest

from harness import fabric, streams
from harness.configfs import FABRIC
from harness.fabric import FAT_TREE, Fabric
from harness.waiting import wait_until

SHAPED = """Switch 4 "sw"
[1] "a"[1]  # rate=25mbit delay=1500us
[2] "b"[1]  # "b" lid 0 1xSDR
[3] "c"[1]  # delay=2ms unplugged

Hca 1 "a"
[1] "sw"[1]

Hca 1 "b"
[1] "sw"[2]

Hca 1 "c"
[1] "sw"[3]
"""


def shapes(subnet, node):
    return [
        subnet.control(f"shape {node}/{port}").strip() for port in subnet.nodes()[node]["cables"]
    ]


@pytest.mark.parametrize(
    ("layout", "far_end"), [(FAT_TREE, "leaf0/1"), (None, "default/1")], ids=["loaded", "links"]
)
def test_a_shape_is_set_changed_and_taken_away_at_either_end(guest, driver, layout, far_end):
    subnet = fabric.embedded_pair(driver, layout).fabric
    folders = guest.list_folder(FABRIC) if layout else []

    for arguments, expected in {
        "hca0/1 --rate 100mbit --delay 5ms": "rate=100mbit delay=5ms",
        f"{far_end} --rate 2.5MBps": "rate=20mbit delay=5ms",
        "hca0/1 --rate none": "delay=5ms",
        f"{far_end} --plain": "plain",
    }.items():
        assert subnet.control(f"shape {arguments}") == ""
        assert [subnet.control(f"shape {end}") for end in ("hca0/1", far_end)] == [
            f"{expected}\n"
        ] * 2

    said = json.loads(subnet.control("shape hca1/1 --delay 1ms --json"))
    assert said == {"port": "hca1/1", "bits_per_second": None, "delay_ns": 1_000_000}
    assert "- hca1/1, delay=1ms\n" in subnet.control("show")
    assert guest.list_folder(FABRIC) == folders


def test_a_port_without_a_cable_has_no_shape(guest, driver):
    Fabric(driver).load(SHAPED, hcas=1)

    for arguments, cause in {
        "sw/4": "sw/4 has no cable",
        "sw/4 --rate 1mbit": "sw/4 has no cable",
        "sw/5 --plain": "sw has no port 5",
        "other/1": "there is no node other",
    }.items():
        result = guest.run(f"softibctl fabric shape {arguments}", check=False)
        assert (result.status, cause in result.output) == (1, True), result.output


def test_shapes_and_a_slowdown_survive_a_dump(guest, driver):
    subnet = Fabric(driver)
    guest.write("/tmp/shaped.net", SHAPED)
    expected = ["rate=25mbit delay=1500us", "rate=2500kbit", "rate=40mbit delay=2ms"]

    subnet.control("load /tmp/shaped.net --slowdown 1000")
    assert shapes(subnet, "sw") == expected
    before, dump = subnet.nodes(), subnet.control("dump")
    subnet.control("clear")
    subnet.load(dump, hcas=3)

    assert subnet.nodes() == before


def test_ibsim_reads_a_file_with_shapes_as_one_without(guest, driver):
    subnet = Fabric(driver)
    subnet.load(SHAPED, hcas=3)
    shaped = subnet.control("dump | grep -v ^hcas=")

    def discovered(text):
        guest.write("/tmp/ibsim.net", text)
        simulator = guest.start("stdbuf -oL ibsim --no-console --start /tmp/ibsim.net")
        simulator.wait_for_output("Network simulator ready")
        ports = guest.run("ibsim-run ibnetdiscover --ports 2>/dev/null").output
        simulator.kill()
        simulator.wait(check=False)
        return ports

    plain, count = re.subn(r" ?(RATE|DELAY)=\w+", "", shaped)
    assert count == 6
    assert "'sw' - 'b'" in discovered(shaped) == discovered(plain)


def test_restore_brings_shapes_to_what_its_files_say(guest, driver):
    subnet = Fabric(driver)
    guest.write("/tmp/shaped.net", SHAPED)

    def restore(options):
        guest.write("/tmp/softib.conf", f"fabric shaped.net {options}\n")
        return json.loads(guest.run("softibctl restore --json /tmp/softib.conf").output)["outcome"]

    assert [restore("slowdown 100"), restore("Slowdown 100")] == ["added", "present"]
    assert shapes(subnet, "sw")[1] == "rate=25mbit"
    subnet.control("shape sw/1 --plain")
    assert restore("") == "updated"
    assert shapes(subnet, "sw") == ["rate=25mbit delay=1500us", "plain", "delay=2ms"]


def test_top_and_the_graph_show_a_bottleneck_and_what_waits_behind_it(guest, driver):
    subnet = Fabric(driver)
    subnet.generate("fat-tree --leaves 2 --spines 1", hcas=2)
    subnet.control("shape leaf0/3 --rate 40mbit")
    subnet.control("shape leaf1/3 --rate 10mbit")
    subnet.settle()
    streams.start([streams.Stream(subnet.hca(0), subnet.hca(1))])

    def congested():
        view = json.loads(guest.run("softibctl top --fabric --count 1 --json").output)
        links = {link["from"]: link for link in view["links"]}
        return links if links["leaf0/3"]["blocked"] > 0.2 else None

    links = wait_until(congested, "a queue before the bottleneck")

    assert links["spine0/2"]["to"] == "leaf1/3"
    assert links["spine0/2"]["utilisation"] > links["leaf0/3"]["utilisation"] > 0
    assert links["leaf1/1"]["utilisation"] is None
    assert links["leaf1/2"]["recent"]["sent_packets"] == 0
    nobody = "setpriv --reuid 65534 --clear-groups"
    busiest, blocked = guest.run(f"{nobody} softibctl top --fabric -c 1").output.split("MOST")
    assert "spine0/2 > leaf1/3" in busiest
    assert "leaf0/3 > spine0/1" in blocked
    graph = subnet.control("show --dot --load | tee /tmp/load.dot")
    assert re.search(r'"leaf0" -- "spine0" .*color=purple.*blocked', graph), graph
    assert re.search(r'"hca3" -- "leaf1" .*color=gray', graph), graph
    assert "Mbit/s" in guest.run("dot -Tplain /tmp/load.dot").output
