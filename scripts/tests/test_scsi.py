# SPDX-License-Identifier: GPL-2.0
"""SRP and iSER, with the kernel's initiator and target: login, verifying fio, logout."""

import pytest

from harness import fio, iser, scsi, srp, traffic

each_protocol = pytest.mark.parametrize("protocol", [srp, iser], ids=["srp", "iser"])


def verify_between(protocol, initiator, target_end):
    with protocol.ram_disk_target(target_end) as target:
        with (
            protocol.connected_disk(initiator, target) as disk,
            traffic.measure(initiator) as carried,
        ):
            size = fio.verify_every_size(initiator.guest, disk)
        assert scsi.disks(initiator.guest) == []

    # A link that talks to itself carries both the writes and the reads each way.
    assert min(carried.sent, carried.received) >= (2 * size if initiator is target_end else size)


@each_protocol
def test_scsi_on_one_device(lone, protocol):
    verify_between(protocol, lone, lone)


@pytest.mark.long
@each_protocol
def test_scsi_with_rxe(ends_with_rxe, protocol):
    verify_between(protocol, *ends_with_rxe)
