# SPDX-License-Identifier: GPL-2.0
"""NVMe over Fabrics, with the kernel's host and target on one device."""

import json
import signal

import pytest

from harness import nvme, topology
from harness.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
REPORT = "/tmp/fio.json"

# Around the page size, which is also the most that a write carries in its command.
BLOCK_SIZES = [512, 3584, 4 * KIB, 4608, 8704, 64 * KIB + 512, MIB - 512, MIB]


@pytest.fixture
def end(driver):
    return topology.lone_endpoint(driver)


def verifying_fio(disk, jobs):
    """Writes and reads back. Each buffer starts inside a page, and so does its registration."""
    return (
        f"fio --output={REPORT} --output-format=json --filename={disk} --thread --direct=1"
        " --ioengine=libaio --iodepth=4 --iomem_align=512 --rw=randwrite"
        f" --verify=crc32c --verify_fatal=1 --verify_state_save=0 {jobs}"
    )


def finished_jobs(guest):
    text = guest.read(REPORT)
    # Notices, such as that of a signal, come before the JSON.
    return json.loads(text[text.index("{") :])["jobs"]


def test_fio_verifies_every_size(guest, end):
    totals = {size: size * min(16, 2 * MIB // size) for size in BLOCK_SIZES}
    jobs = (f"--name={bs} --stonewall --bs={bs} --size={total}" for bs, total in totals.items())

    with nvme.ram_disk_target(end) as target, nvme.connected_disk(end, target) as disk:
        before = end.counters()["rcvd_bytes"]
        end.run(verifying_fio(disk, " ".join(jobs)))
        carried = end.counters()["rcvd_bytes"] - before

    verified = {int(job["jobname"]): job["read"]["io_bytes"] for job in finished_jobs(guest)}
    assert verified == totals
    assert carried >= 2 * sum(totals.values())


def test_reconnect_under_io(guest, end):
    # Both ends report the commands and connections that the outage cuts short.
    guest.allow_complaint(r"^(nvme nvme\d+|block nvme\d+n1|nvmet|nvmet_rdma): ")
    endless = "--name=endless --bsrange=512-128k --size=4m --verify_backlog=8 --loops=1000000"

    def wait_for_io():
        goal = end.counters()["rcvd_bytes"] + 2 * MIB

        def has_moved():
            fio.require_running()
            return end.counters()["rcvd_bytes"] >= goal

        wait_until(has_moved, "fio to move data")

    def wait_for_message(text):
        wait_until(lambda: any(text in line for line in guest.kernel_log()), repr(text))

    with nvme.ram_disk_target(end) as target, nvme.connected_disk(end, target) as disk:
        fio = end.start(verifying_fio(disk, endless))
        wait_for_io()
        target.hang_up()
        wait_for_message("Reconnecting in")
        target.listen()
        wait_for_message("Successfully reconnected")
        wait_for_io()
        fio.kill(signal.SIGINT)
        fio.wait(check=False)

    (job,) = finished_jobs(guest)
    assert job["error"] == 0
    assert job["read"]["io_bytes"] > 0
