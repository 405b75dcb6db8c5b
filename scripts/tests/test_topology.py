# SPDX-License-Identifier: GPL-2.0
"""Building fabrics, with softibctl and by hand in configfs."""

import errno
import json
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from harness.configfs import FABRIC, mount
from harness.fabric import FAT_TREE, FILES, WITHOUT_MANAGER, Fabric
from harness.waiting import wait_until

IBSIM_EXAMPLES = sorted(Path("/usr/share/doc/ibsim-utils/net-examples").glob("net*"))
WITH_COMMANDS = """caguid=0x1000
Hca 1 "a"
[1] "sw"[1]

switchguid=0x2000
Switch 8 "sw"
[1] "a"[1]

Hca 1 "b"

Hca 1 "c"

Hca 2 "d"

do Link "c"[1] "sw"[3]
do Link "d"[2] "sw"[5]
do Unlink "sw"
do ReLink "d"[2]
do ReLink "c"
do Baselid "d"[2] 12 1
do Baselid "sw"[0] 7
do !/tmp/more
"""


@pytest.fixture
def module_parameters():
    """So that ports stay as they were made."""
    return WITHOUT_MANAGER


@pytest.fixture
def subnet(driver):
    mount(driver.guest)
    return Fabric(driver)


def by_guid(nodes):
    """All but the names and roles, which `ibnetdiscover` does not know."""

    def far_end(cable):
        name, port = cable["peer"].split("/")
        return nodes[name]["guid"], port

    return {
        node["guid"]: (
            node["ports"],
            node["port_guids"],
            node["description"],
            {port: far_end(cable) for port, cable in node["cables"].items()},
        )
        for node in nodes.values()
    }


def refusal(guest, path, value):
    with pytest.raises(OSError, match="Errno") as caught:
        guest.write(f"{FABRIC}/{path}", value)
    return errno.errorcode[caught.value.errno]


def test_ibsim_has_examples():
    assert len(IBSIM_EXAMPLES) >= 5


@pytest.mark.parametrize("example", IBSIM_EXAMPLES, ids=lambda path: path.name)
def test_the_examples_of_ibsim_load(subnet, example):
    subnet.control(f"load {example}")

    lines = example.read_text().splitlines()
    found = subnet.hca(0).diagnose("ibnetdiscover").splitlines()
    for prefixes in ("Switch", "Hca", "Ca"), "[":
        assert sum(line.startswith(prefixes) for line in found) == sum(
            line.startswith(prefixes) for line in lines
        )


@pytest.mark.parametrize(
    ("layout", "switches", "adapters"),
    [("fat-tree --pods 4", 20, 16), ("dragonfly", 6, 6), ("rail-optimised", 10, 16)],
    ids=["three_levels", "dragonfly", "rails"],
)
def test_a_generated_fabric_is_one_subnet(subnet, layout, switches, adapters):
    subnet.generate(layout, hcas=1)
    engine = "ftree" if layout.startswith("fat-tree") else "minhop"

    manager = subnet.manage(f"--routing_engine {engine}")

    assert f"{engine} tables configured on all switches" in manager.log
    kinds = re.findall(r"^(Switch|Ca)\b", subnet.hca(0).diagnose("ibnetdiscover"), re.MULTILINE)
    assert (kinds.count("Switch"), kinds.count("Ca")) == (switches, adapters)


def test_console_commands_build_the_fabric_that_ibsim_builds(guest, subnet):
    guest.write("/tmp/more", 'Link "b"[1] "sw"[4]\nUnlink "c"\n')
    guest.write("/tmp/commands.net", WITH_COMMANDS)
    simulator = guest.start("stdbuf -oL ibsim --no-console --start /tmp/commands.net")
    simulator.wait_for_output("Network simulator ready")
    subnet.control("load /tmp/commands.net --hcas 1")

    ours = subnet.hca(0).diagnose("ibnetdiscover", "--ports")
    theirs = guest.run("ibsim-run ibnetdiscover --ports").output

    def cables(text):
        """Of each end: its kind, LID, port and GUID."""
        end = r"(SW|CA) +(\d+) +(\d+) (0x\w+)"
        return sorted(re.findall(rf"{end} .* - {end}", text))

    assert cables(ours) == cables(theirs)
    assert len(cables(ours)) == 6


@pytest.mark.parametrize("options", ["", "--grouping --full"])
def test_what_ibnetdiscover_prints_loads_as_the_same_fabric(guest, subnet, options):
    subnet.generate("torus 2x3", hcas=1)
    guest.write(f"{FABRIC}/hca4/description", 'a "quoted" #1 \\ $(name)')
    before = subnet.nodes()
    discovered = subnet.hca(0).diagnose("ibnetdiscover", options)
    subnet.control("clear")

    subnet.load(discovered, hcas=1)

    assert by_guid(subnet.nodes()) == by_guid(before)


def test_a_cluster_is_discovered_as_its_file_describes_it(subnet):
    subnet.control(f"load {FILES}/cluster.net")
    before = subnet.nodes()
    discovered = subnet.hca(0).diagnose("ibnetdiscover")

    def facts(text):
        return sorted(" ".join(line.split()) for line in text.splitlines() if line[:1] not in "#")

    assert facts(discovered) == facts((FILES / "cluster.net").read_text())
    assert subnet.guest.read(f"{subnet.hca(1).sysfs}/ports/1/rate") == "100 Gb/sec (2X HDR)"
    subnet.control("dump > /tmp/dump.net; softibctl fabric clear")
    subnet.control("load /tmp/dump.net")
    assert subnet.nodes() == before


def test_the_dump_of_an_empty_fabric_loads(subnet):
    subnet.control("dump | softibctl fabric load -")

    assert subnet.nodes() == {}


@pytest.mark.parametrize("made_by", ["rdma", "softibctl"])
def test_a_renamed_hca_is_known_by_its_new_name(guest, subnet, made_by):
    hca = subnet.add_link(0) if made_by == "rdma" else subnet.generate("ring", 1) or subnet.hca(0)

    guest.run("rdma dev set hca0 name mlx5_0")
    subnet.control("unplug mlx5_0/1")

    assert replace(hca, link="mlx5_0").port_state == "DOWN"
    assert "mlx5_0" in subnet.control("show")


def test_a_dump_loads_as_the_same_fabric(guest, subnet):
    subnet.generate(FAT_TREE, hcas=1)
    subnet.control("unplug spine1/2")
    guest.write(f"{FABRIC}/hca3/enable", "0")
    guest.write(f"{FABRIC}/hca3/guid", "0x10 0x2c90300aa")
    before = subnet.nodes()
    subnet.control("dump > /tmp/dump.net; softibctl fabric clear")
    assert subnet.nodes() == {}

    subnet.control("load /tmp/dump.net")

    assert subnet.nodes() == before
    assert before["leaf1"]["cables"]["4"] == {"peer": "spine1/2", "plugged": False, "rate": "4xQDR"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('Switch 2 "new"\n[1] "absent"[1]\n', "line 2: unknown peer"),
        (
            'Switch 2 "new"\n\nSwitch 2 "default"\n',
            'line 3: "rdma link add" has made a node default',
        ),
        ('Switch 2 "new"\nCa 1 "first"\n', "line 2: a node or an RDMA device is named hca0"),
        ('Switch 2 "new"\nswitchguid=GUID\nSwitch 2 "twin"\n', "line 3: duplicate GUID"),
    ],
    ids=["file", "link", "device", "guid"],
)
def test_a_refused_file_changes_nothing(guest, subnet, text, message):
    subnet.add_link(9)
    guest.run("ip link add dummy0 type dummy; rdma link add hca0 type rxe netdev dummy0")
    before = subnet.nodes()
    guest.write("/tmp/bad.net", text.replace("GUID", before["default"]["guid"]))

    result = guest.run("softibctl fabric load /tmp/bad.net", check=False)

    assert (result.status, message in result.output) == (1, True), result.output
    assert guest.list_folder(FABRIC) == []
    assert subnet.nodes() == before


def test_an_interrupted_load_changes_nothing(guest, subnet):
    subnet.control("generate torus 50x50 > /tmp/large.net")
    load = guest.start("softibctl fabric load /tmp/large.net --hcas 0")
    wait_until(lambda: guest.list_folder(FABRIC), "the first node")

    load.kill(signal.SIGINT)

    assert "nothing was loaded" in load.wait(check=False).output
    assert guest.list_folder(FABRIC) == []


def test_by_hand(guest, subnet):
    guest.run(
        f"cd {FABRIC}; mkdir sw mine; echo switch > sw/type; echo 8 > sw/ports;"
        " echo 2 > mine/ports; echo 0002:c903:0000:1000 > mine/guid; mkdir mine/2 sw/5;"
        " echo sw/5 > mine/2/peer; echo 1 | tee sw/enable mine/enable"
    )

    def states():
        (hca,) = json.loads(guest.run("softibctl list --json").output)
        assert (hca["name"], hca["link"], hca["guid"]) == (
            "mine",
            "infiniband",
            "0x0002c90300001000",
        )
        return [port["state"] for port in hca["ports"]]

    assert guest.read(f"{FABRIC}/sw/5/peer") == "mine/2"
    assert states() == ["down", "init"]
    guest.write(f"{FABRIC}/sw/5/plugged", "0")
    assert states() == ["down", "down"]
    guest.write(f"{FABRIC}/mine/2/plugged", "1")
    assert states() == ["down", "init"]
    guest.run("rdma link delete mine")
    assert guest.read(f"{FABRIC}/mine/enable") == "0"
    guest.write(f"{FABRIC}/mine/enable", "1")
    assert states() == ["down", "init"]
    guest.run(f"rmdir {FABRIC}/mine/2 {FABRIC}/mine")
    assert guest.list_folder("/sys/class/infiniband") == []
    assert guest.read(f"{FABRIC}/sw/5/peer") == ""


def test_bad_values_are_refused(guest, subnet):
    subnet.load('Switch 3 "sw"\n[1] "stub"[1]\nCa 1 "stub"\n[1] "sw"[1]\n', hcas=0)
    guest.run(
        f"cd {FABRIC}; mkdir off off/1 twin wide; cat sw/guid > twin/guid; echo 9 > wide/ports"
    )
    before = subnet.nodes()

    for path, value, error in [
        ("off/type", "bridge", "EINVAL"),
        ("off/ids", "0x1000000 0", "EINVAL"),
        ("off/lids", "49152", "EINVAL"),
        ("off/1/rate", "4xQDR", "ENOTCONN"),
        ("off/1/rate", "3xQDR", "EINVAL"),
        ("sw/lids", "7", "EBUSY"),
        ("off/ports", "0", "ERANGE"),
        ("off/ports", "255", "ERANGE"),
        ("off/ports", "two", "EINVAL"),
        ("off/guid", "0", "EINVAL"),
        ("off/guid", "0x10000000000000000", "EINVAL"),
        ("off/description", "x" * 65, "EMSGSIZE"),
        ("off/enable", "maybe", "EINVAL"),
        ("off/1/peer", "absent/1", "ENOENT"),
        ("off/1/peer", "sw", "EINVAL"),
        ("off/1/peer", "sw/4", "ERANGE"),
        ("off/1/peer", "off/1", "ERANGE"),
        ("off/1/peer", "sw/1", "EBUSY"),
        ("off/1/plugged", "1", "ENOTCONN"),
        ("sw/ports", "8", "EBUSY"),
        ("twin/enable", "1", "EADDRINUSE"),
        ("wide/enable", "1", "ERANGE"),
    ]:
        assert refusal(guest, path, value) == error, path
    for folder in "sw/0", "sw/4", "sw/01", "a b", "x" * 64:
        assert guest.run(["mkdir", f"{FABRIC}/{folder}"], check=False).status != 0
    assert subnet.nodes() == before


def test_links_share_a_switch_that_goes_with_the_last(guest, subnet):
    first, second = subnet.add_link(0), subnet.add_link(1)
    assert guest.run("rdma link add hca1 type softib netdev lo", check=False).status != 0
    assert subnet.nodes()["default"]["cables"].keys() == {"1", "2"}

    subnet.control("unplug default/2")
    assert [first.port_state, second.port_state] == ["INIT", "DOWN"]
    subnet.control("clear")
    first.delete_link()
    assert subnet.nodes().keys() == {"default", "hca1"}
    second.delete_link()
    assert subnet.nodes() == {}


@pytest.mark.parametrize(
    ("port", "message"),
    [
        ("absent/1", "there is no node absent"),
        ("spine0/9", "spine0 has no port 9"),
        ("spine0/4", "spine0/4 has no cable"),
    ],
)
def test_unplugging_says_what_is_wrong(guest, subnet, port, message):
    subnet.generate(FAT_TREE, hcas=0)
    before = subnet.nodes()

    assert message in guest.run(f"softibctl fabric unplug {port}", check=False).output
    assert subnet.nodes() == before


def test_watching_outlasts_the_last_hca(guest, subnet):
    hca = subnet.add_link(0)
    watch = guest.start("softibctl watch")
    watch.wait_for_output("present")

    hca.delete_link()
    guest.run("ip link add dummy0 type dummy; rdma link add rxe0 type rxe netdev dummy0")
    watch.wait_for_output("arrived")
    guest.run("ip link set dummy0 up")

    watch.wait_for_output("active")
    assert watch.output == "hca0 present\nhca0 removed\nrxe0 arrived\nrxe0/1 active\n"


def test_the_module_stays_while_configfs_has_nodes(guest, driver, subnet):
    subnet.generate("ring", hcas=0)
    assert "in use" in guest.run("rmmod softib", check=False).output

    subnet.control("clear")
    driver.unload()

    assert "insmod softib.ko" in guest.run("softibctl list", check=False).output
