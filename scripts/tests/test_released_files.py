# SPDX-License-Identifier: GPL-2.0
"""Files of format 1 load as they always have.

The release of that format wrote `dump-1.net`, and showed the nodes of `dump-1.json` on loading it.
"""

import json

from harness.fabric import FILES, Fabric

NODES = json.loads((FILES / "dump-1.json").read_text())


def restricted(new, old):
    """Without the keys that have been added since."""
    if isinstance(old, dict):
        return {key: restricted(new[key], value) for key, value in old.items()}
    return new


def assert_has_the_nodes(fabric, others):
    nodes = fabric.nodes()
    assert nodes.keys() == {node["name"] for node in NODES} | others
    for old in NODES:
        new = nodes[old["name"]]
        assert restricted(new, old) == old
        assert (new["cables"].keys(), new["lids"]) == (old["cables"].keys(), {})
        assert {cable["rate"] for cable in new["cables"].values()} == {"4xQDR"}


def test_a_dump(driver):
    fabric = Fabric(driver)

    assert "ignored" not in fabric.control(f"load {FILES}/dump-1.net")

    assert_has_the_nodes(fabric, set())


def test_a_configuration(guest, driver):
    guest.run("ip link add veth0 type veth peer veth1")

    guest.run(f"softibctl restore {FILES}/softib-1.conf")

    assert guest.list_folder("/sys/class/infiniband") == ["hca0", "hca1", "ib0", "ib1", "rxe0"]
    assert_has_the_nodes(Fabric(driver), {"default", "ib0", "ib1"})
