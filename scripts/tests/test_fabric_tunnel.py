# SPDX-License-Identifier: GPL-2.0
"""`softibctl fabric tunnel`, and what the other commands make of a tunnel.

Most tests join two ports of one guest, through two UDP ports of its loopback.
"""

import json
import re

import pytest

from harness import doctor, tools
from harness.configfs import FABRIC
from harness.fabric import Fabric
from harness.waiting import wait_until

TOKEN = "-a$secret'\"#=word"
APART = """Switch 4 "left"
[1] "a"[1]

Switch 4 "right"
[1] "b"[1]

Hca 1 "a"
[1] "left"[1]

Hca 1 "b"
[1] "right"[1]
"""


@pytest.fixture
def subnet(driver):
    subnet = Fabric(driver)
    # As an editor on Windows would save it.
    subnet.guest.write("/tmp/token", f"\ufeff{TOKEN}\r\n\r\n")
    return subnet


def join(subnet, one, other, host="127.0.0.1"):
    subnet.control(f"tunnel {one} --to {host}:5001 --port 5000 --token-file /tmp/token")
    far = ["--to", f"{host}:5000", "--port", 5001, "--token", TOKEN]
    subnet.guest.run(["softibctl", "fabric", "tunnel", other, *far])
    wait_until_up(subnet, one)
    wait_until_up(subnet, other)


def status(subnet, end):
    return json.loads(subnet.control(f"tunnel {end} --json"))


def wait_until_up(subnet, end):
    wait_until(lambda: status(subnet, end)["up"], f"{end} to be up")


def assert_carries_data(left, right, host=None):
    def reaches():
        query = left.run(f"smpquery -C {left.link} nd {right.lid}", check=False)
        is_active = left.port_state == right.port_state == "ACTIVE"
        return is_active and left.lid != right.lid and query.status == 0

    wait_until(reaches, "one subnet")
    tools.perftest(left, right, "ib_send_bw -e -n 20", host=host).wait()


@pytest.mark.parametrize("host", ["localhost", "[::1]"])
def test_a_tunnel_joins_two_switches(guest, subnet, host):
    guest.run("grep -q localhost /etc/hosts || echo 127.0.0.1 localhost >>/etc/hosts")
    subnet.load(APART, hcas=2)

    join(subnet, "left/4", "right/2", host)

    assert_carries_data(subnet.hca(0), subnet.hca(1))
    listed = json.loads(subnet.control("tunnel --json"))
    assert [(it["port"], it["local_port"]) for it in listed] == [
        ("left/4", 5000),
        ("right/2", 5001),
    ]
    assert min(it["rcvd_pkts"] for it in listed) >= 20
    assert [each["level"] for each in doctor.findings(guest, "tunnel")] == ["ok", "ok"]


def test_the_other_commands_cope_with_a_tunnel(guest, subnet):
    subnet.load(APART, hcas=2)
    join(subnet, "left/4", "right/2")
    subnet.control("shape left/4 --rate 20mbit")

    views = ["show", "show --json", "show --dot | dot -Tplain", "dump", "tunnel", "tunnel --json"]
    said = {view: subnet.control(view) for view in views}
    assert all("127.0.0.1:5001" in text and "secret" not in text for text in said.values()), said
    assert "4 - tunnel to 127.0.0.1:5001, up, rate=20mbit\n" in said["show"]
    assert said["show"].endswith("2 cables and 2 tunnels.\n")
    assert subnet.control("shape right/2") == "plain\n"
    assert all("device" not in node for node in subnet.nodes().values())
    view = json.loads(guest.run("softibctl top --fabric -c 1 --interval 1ms --json").output)
    assert {link["from"] for link in view["links"] if not link["to"]} == {"left/4", "right/2"}

    subnet.control("unplug left/4")
    wait_until(lambda: doctor.findings(guest, "tunnel")[1]["level"] != "ok", "the link to go down")
    assert "the far port is unplugged" in doctor.findings(guest, "tunnel")[1]["text"]
    assert subnet.control("tunnel left/4").startswith("left/4: unplugged, to 127.0.0.1:5001")
    assert "fabric plug left/4" in doctor.findings(guest, "tunnel")[0]["cure"]
    subnet.control("plug left/4")
    assert_carries_data(subnet.hca(0), subnet.hca(1))

    subnet.control("clear")
    assert subnet.control("tunnel") == "There is no tunnel.\n"
    assert guest.run("ss -Huan '( sport = 5000 or sport = 5001 )'").output == ""
    subnet.load(said["dump"], hcas=2)


def test_an_hca_of_rdma_link_add_leaves_the_default_switch_for_a_tunnel(guest, subnet):
    ends = subnet.add_link(0), subnet.add_link(1)

    join(subnet, "hca1/1", "default/64")

    assert_carries_data(*ends)
    nodes = subnet.nodes()
    assert (nodes["default"]["cables"].keys(), nodes["default"]["tunnels"].keys()) == (
        {"1"},
        {"64"},
    )
    subnet.control("tunnel hca1/1 --remove")
    ends[1].wait_for_state("DOWN")

    # The folders that the tunnels have needed outlive their nodes, and must not be in the way.
    for end in ends:
        end.delete_link()
    assert (subnet.nodes(), subnet.control("tunnel --json")) == ({}, "[]\n")
    subnet.generate("ring", hcas=2)
    subnet.add_link(9)
    assert subnet.nodes()["hca9"]["cables"]["1"]["peer"] == "default/1"


def test_a_refusal_names_its_cause_and_loses_nothing(guest, subnet):
    subnet.load(APART, hcas=2)
    subnet.control("shape left/1 --rate 10mbit")
    subnet.control("tunnel left/4 --to 127.0.0.1:5001 --port 5000 --token-file /tmp/token")
    listen = "import socket, time; s = socket.socket(type=2); s.bind(('', 5002)); print('bound')"
    guest.start(["python3", "-uc", f"{listen}; time.sleep(999)"]).wait_for_output("bound")
    before = subnet.nodes()

    for arguments, cause in {
        "left/1 --to 127.0.0.1": "left/1 is cabled to hca0/1: name a free port, or give --replace",
        "left/4 --to 127.0.0.1": "left/4 has a tunnel to 127.0.0.1:5001 already",
        "left/5 --to 127.0.0.1": "left has no port 5",
        "left/3 --to 127.0.0.1:5001 --port 5000 --token-file /tmp/token": "the same token",
        "left/1 --to 127.0.0.1 --port 5002 --replace": "UDP port 5002 is taken",
        "left/3 --to 192.0.2.1": "there is no route to 192.0.2.1",
        "left/3 --remove": "left/3 has no tunnel",
        "left/1": "left/1 has no tunnel",
    }.items():
        result = guest.run(f"softibctl fabric tunnel {arguments}", check=False)
        assert (result.status, cause in result.output) == (1, True), result.output
        assert subnet.nodes() == before, arguments

    said = subnet.control("tunnel left/1 --to 127.0.0.1:5003 --port 5000 --replace")
    assert "instead of its cable to hca0/1" in said


def test_opensm_must_stop_for_the_first_tunnel(guest, subnet):
    subnet.load(APART, hcas=2)
    subnet.manage()

    result = guest.run("softibctl fabric tunnel left/4 --to 127.0.0.1:5001", check=False)

    assert (result.status, "stop OpenSM" in result.output) == (1, True), result.output
    assert guest.list_folder(f"{FABRIC}/left").count("4") == 0


def test_restore_keeps_a_tunnel_unless_the_file_needs_its_port(guest, subnet):
    def restore(text):
        guest.write("/tmp/apart.net", text)
        guest.write("/tmp/softib.conf", "fabric apart.net\n")
        return json.loads(guest.run("softibctl restore --json /tmp/softib.conf").output)["outcome"]

    restore(APART)
    join(subnet, "left/4", "right/2")

    assert restore(APART) == "present"
    assert restore(APART.replace('[1] "a"', '[4] "a"').replace('left"[1]', 'left"[4]')) == "updated"
    assert [each["port"] for each in json.loads(subnet.control("tunnel --json"))] == ["right/2"]


def test_doctor_says_why_a_tunnel_is_down(guest, subnet):
    def finding():
        found = doctor.findings(guest, "tunnel")[0]
        assert (found["port"], found["level"]) == ("left/4", "problem")
        return found

    subnet.load(APART, hcas=0)
    subnet.control("tunnel left/4 --to 127.0.0.1:5001 --port 5000 --token-file /tmp/token")
    assert "the peer does not answer" in finding()["text"]

    subnet.control("tunnel right/2 --to 127.0.0.1:5000 --port 5001")
    assert "another token" in finding()["text"]

    subnet.control("tunnel right/2 --remove")
    chain = "chain input { type filter hook input priority 0; udp dport 5000 drop; }"
    with guest.finally_run("nft flush ruleset"):
        guest.run(["nft", f"table inet wall {{ {chain}; }}"])
        subnet.control("tunnel right/2 --to 127.0.0.1:5000 --port 5001 --token-file /tmp/token")
        assert "drops UDP port 5000" in finding()["text"]
        guest.run(re.search(r'run "(.*?)"', finding()["cure"])[1])
        wait_until_up(subnet, "left/4")

    subnet.control("tunnel left/4 --remove")
    guest.run("ip link add veth0 up type veth peer veth1; ip address add 10.0.0.1/24 dev veth0")
    subnet.control("tunnel left/4 --to 10.0.0.2")
    guest.run("ip link delete veth0")
    assert "cannot be sent" in finding()["text"]


def guids(subnet):
    return {
        each for node in subnet.nodes().values() for each in [node["guid"], *node["port_guids"]]
    }


def test_two_clones_become_one_subnet_by_the_printed_command(cabled):
    near, far = subnets = [Fabric(end.driver) for end in cabled.ends]
    for subnet in subnets:
        subnet.generate("ring --switches 2 --spare-ports 1", hcas=1)
    alone = guids(near)
    assert guids(far) == alone

    said = near.control(f"tunnel switch1/4 --to {cabled.right.ipv4}")
    far.guest.run(said.splitlines()[-1])

    salted = guids(near)
    assert not salted & guids(far)
    assert_carries_data(near.hca(0), far.hca(0), host=cabled.right.ipv4)
    for subnet in subnets:
        assert subnet.hca(0).diagnose("ibswitches").count("Switch") == 4

    def managers():
        return sorted(each["kind"] for it in subnets for each in it.status()["managers"])

    wait_until(lambda: managers() == ["embedded", "embedded_standby"], "one master")
    assert (
        sum("embedded, standby" in it.guest.run("softibctl sm status").output for it in subnets)
        == 1
    )

    near.control("clear")
    near.generate("ring --switches 2 --spare-ports 1", hcas=1)
    assert guids(near) == alone
    near.control(f"tunnel switch0/4 --to {cabled.right.ipv4}")
    assert guids(near) == salted
