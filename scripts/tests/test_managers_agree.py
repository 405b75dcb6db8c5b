# SPDX-License-Identifier: GPL-2.0
"""infiniband-diags and ibutils get the same answers from the embedded manager as from OpenSM.

The cluster has one route between any two ports, and both managers keep the LIDs of its file.
"""

import difflib
import re

from harness import cleanup
from harness.fabric import FILES, WITHOUT_MANAGER, Fabric
from harness.waiting import wait_until

# OpenSM knows no NDR, and ibutils no link of two lanes.
CLUSTER = (FILES / "cluster.net").read_text().replace("NDR", "HDR").replace("2xHDR", "4xEDR")
RECORDS = "NR PIR SL2VL VLAR IIR LR SR PR MCMR LFTR MFTR GIR SWIR SMIR"
COMMANDS = [
    *(f"saquery {record}" for record in RECORDS.split()),
    *(
        f"saquery {option}"
        for option in ["-s", "-g", "-m", "-x", "-L leaf", "-G gateway", "-D | sort", "-O 13"]
    ),
    *(f"saquery --src-to-dst 11:{lid}" for lid in [11, 12, 13, 70, 100, 210, 999]),
    "saquery --smkey 1 PKTR",
    "saquery --smkey 1 -m",
    "saquery PR --slid 11 --dgid ff12:401b:ffff::ffff:ffff",
    "saquery PR --slid 11 --dlid 0xc000",
    "saquery PR --slid 11 --dlid 13 --mtu 0x83",
    "saquery PR --slid 11 --dlid 210 --rate 0x83",
    "saquery LR 100/17",
    "saquery LFTR 101/1",
    "sminfo",
    "sminfo -D 0,1,4,1",
    "ibaddr -g 210",
    "ibnetdiscover",
    "iblinkinfo",
    "ibnodes",
    "ibrouters",
    "ibroute 100",
    "ibroute -M 100 0xc000 0xc000",
    "ibtracert 11 70",
    "ibqueryerrors --details",
    "perfquery --rcverr 100 17",
    "perfquery --xmtdisc 70 1",
    "smpquery switchinfo 100",
    "smpquery portinfo 12 1",
    "smpquery portinfo 70 1",
    "smpquery pkeys 210",
]
IGNORED = re.compile(
    "|".join(
        [
            # These differ from run to run.
            r"activity count \d+|ActCount\.+\d+|generated on .*|Run time was .*",
            # It is the port by which the manager last happened to ask.
            r"LocalPort:\.+\d+",
            # OpenSM knows only the lane tables that it has written. The last test covers ours.
            r"\t\t(?:VL *|Weight):[ \d|]+\n",
            # Only OpenSM sets and lists the P_Keys of a switch's external ports.
            r"PKeyTableRecord dump:\n\t\tLID\.+10[01]\n\t\tPort\.+[1-9]\d*\n(?:\t\t.*\n)*\n",
            # OpenSM keeps nothing of a port that is down.
            r"\tPortInfo dump:\n(?:\t\t.*\n)*?\t\tLinkState:\.+Down\n(?:\t\t.*\n)*",
        ]
    )
)


def comparable(text):
    """The managers list records in different orders."""
    records = re.split(r"^(?=\S)", IGNORED.sub("", text), flags=re.MULTILINE)
    return sorted(records)


def answers(fabric):
    """From node01, whose manager is two switches away. It then takes the fabric down."""
    guest = fabric.guest
    guest.run("modprobe ib_ipoib")
    for number in 0, 1:
        fabric.hca(number).wait_for_state("ACTIVE")
    # Without IPv6 addresses, both HCAs join the same three groups in the same order.
    for netdev in guest.run("ls -d /proc/sys/net/ipv6/conf/ib*").output.split():
        guest.write(f"{netdev}/disable_ipv6", "1")
        guest.run(f"ip link set {netdev.rpartition('/')[2]} up")
    members = "saquery --smkey 1 -m | grep -c PortGid"
    wait_until(lambda: guest.run(members, check=False).output == "6\n", "IPoIB to join")
    commands = [re.sub(r"^\w+", r"\g<0> -C hca1 -t 5000", each) for each in COMMANDS]
    results = {}
    for command in [*commands, "ibdiagnet -o /tmp/ibdiagnet"]:
        result = guest.run(f"{command} 2>/dev/null", check=False)
        results[command] = f"status {result.status}\n{''.join(comparable(result.output))}"
    cleanup.reset(guest)
    return results


def test_the_stock_tools_get_the_same_answers(driver):
    fabric = Fabric(driver)
    fabric.load(CLUSTER, hcas=2)
    fabric.settle()
    ours = answers(fabric)
    driver.load(WITHOUT_MANAGER)
    fabric.load(CLUSTER, hcas=2)
    fabric.manage("--part_enforce off")
    theirs = answers(fabric)

    differences = [
        line
        for command, text in ours.items()
        for line in difflib.unified_diff(
            theirs[command].splitlines(), text.splitlines(), "OpenSM", command, n=1, lineterm=""
        )
    ]
    assert not differences, "\n".join(differences[:200])
    assert {command: text for command, text in ours.items() if "status 0\n" not in text} == {}


def rows(text, label):
    """The numbers in each line of a table that starts with `label`."""
    lines = re.findall(rf"^\s*{label}.*?:(.*\|)", text, re.MULTILINE)
    return [[int(number, 0) for number in re.findall(r"\w+", line)] for line in lines]


def lanes(end, lid, port):
    """A port's SL-to-VL table and low-priority weights, if the port and the SA agree on them."""
    sl_to_vl = rows(end.diagnose("smpquery", f"sl2vl {lid} {port}"), "ports: in.*out")[-1]
    weights = rows(end.diagnose("smpquery", f"vlarb {lid} {port}"), "WEIGHT")[0]
    assert rows(end.diagnose("saquery", f"SL2VL {lid}"), "VL")[-1] == sl_to_vl
    assert rows(end.diagnose("saquery", f"VLAR {lid}/{port}/1"), "Weight")[0][:8] == weights
    return sl_to_vl, weights


def test_opensms_lanes_and_enforcement_go_with_it(guest, driver):
    fabric = Fabric(driver)
    fabric.load(CLUSTER, hcas=2)
    fabric.settle()
    end, ports = fabric.hca(0), [(11, 1), (100, 1)]
    before = [lanes(end, *port) for port in ports]
    assert before == [([*range(8)] * 2, [64] * 8)] * 2

    def settings():
        info = end.diagnose("smpquery", "portinfo 100 1")
        return re.findall(r"^(?:OperVLs|PartEnforce\w+):\.+(.*)", info, re.MULTILINE)

    options = ["qos TRUE", "max_op_vls 2", "qos_vlarb_low 1:9", "qos_sl2vl " + "1," * 15 + "1"]
    guest.write("/tmp/opensm.conf", "\n".join([*options, ""]))
    opensm = fabric.manage("--config /tmp/opensm.conf")
    assert settings() == ["VL0-1", "1", "1"]
    assert rows(end.diagnose("smpquery", "sl2vl 100 1"), "ports: in.*out")[-1] == [1] * 16

    opensm.stop()
    fabric.settle()

    assert [lanes(end, *port) for port in ports] == before
    assert settings() == ["VL0-7", "0", "0"]
