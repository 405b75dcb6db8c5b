# SPDX-License-Identifier: GPL-2.0
"""Virtual lanes, at power-on and as OpenSM sets them."""

import re

from harness import probes, shaping, tools
from harness.shaping import Flow, flowing


def sent_words(hca):
    return shaping.port_counter(hca, "PortXmitData", "-x")


def test_the_tables_at_power_on(driver):
    hca = shaping.two_switches(driver, 1, 1).hca(0)

    info = hca.diagnose("smpquery", f"portinfo {hca.lid} 1")
    mapping = hca.diagnose("smpquery", f"sl2vl {shaping.switch_lid(hca)} 8").splitlines()[-1]
    weights = hca.diagnose("smpquery", f"vlarb {hca.lid} 1")

    assert re.findall(r"(?:VLCap|OperVLs):\.+(\S+)", info) == ["VL0-7"] * 2
    assert re.findall(r"\d+", mapping.partition("|")[2]) == [str(sl % 8) for sl in range(16)]
    assert weights.count("0x40") == 8


def test_a_packet_takes_the_vl_of_its_sl(driver):
    subnet = shaping.two_switches(driver, 1, 1)
    hca = subnet.hca(0)
    capture = probes.listen(hca, f"-w {probes.CAPTURE_FILE}")

    tools.perftest(hca, subnet.hca(1), "ib_send_lat -e -n 5 -S 11").wait()

    probes.interrupt(capture)
    fields = "-Y 'infiniband.bth.destqp > 1' -T fields -e infiniband.lrh.vl -e infiniband.lrh.sl"
    rows = hca.guest.run(f"tshark -r {probes.CAPTURE_FILE} {fields} 2>/dev/null").output
    assert {tuple(int(cell, 0) for cell in row.split()) for row in rows.splitlines()} == {(3, 11)}


def test_two_service_levels_share_a_cable_by_their_weights(guest, driver):
    subnet = shaping.two_switches(driver, 2, 2)
    shaping.manage_with_qos(subnet, "qos_vlarb_low 0:192,1:64")
    shaping.shape(guest, "left/8", "rate=8mbit")
    heavy, light = subnet.hca(0), subnet.hca(1)

    with flowing(Flow(heavy, subnet.hca(2), sl=0), Flow(light, subnet.hca(3), sl=1)):
        before = [sent_words(hca) for hca in (heavy, light)]
        shaping.wait_for_bytes(light, 1 << 20)
        words = [sent_words(hca) - start for hca, start in zip((heavy, light), before, strict=True)]

    assert 2.4 < words[0] / words[1] < 3.6
