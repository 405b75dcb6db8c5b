# SPDX-License-Identifier: GPL-2.0
"""Checks a remote disk with fio."""

import json
from typing import Any

from harness.guest import Guest

KIB, MIB = 1 << 10, 1 << 20
REPORT = "/tmp/fio.json"

# Around the page size, which is also the most that an NVMe write carries in its command.
BLOCK_SIZES = [512, 3584, 4 * KIB, 4608, 8704, 64 * KIB + 512, MIB - 512, MIB]


def verifying_command(disk: str, jobs: str) -> str:
    """Writes and reads back. Each buffer starts inside a page, and so does its registration."""
    # With a fixed seed, a write that went nowhere could verify against an earlier test's data.
    return (
        f"fio --output={REPORT} --output-format=json --filename={disk} --thread --direct=1"
        " --ioengine=libaio --iodepth=4 --iomem_align=512 --rw=randwrite --randrepeat=0"
        f" --verify=crc32c --verify_fatal=1 --verify_state_save=0 {jobs}"
    )


def finished_jobs(guest: Guest) -> list[dict[str, Any]]:
    text = guest.read(REPORT)
    # Notices, such as that of a signal, come before the JSON.
    return list(json.loads(text[text.index("{") :])["jobs"])


def verify_every_size(guest: Guest, disk: str) -> int:
    """Returns how many bytes were written, all of which were also read back."""
    totals = {size: size * min(16, 2 * MIB // size) for size in BLOCK_SIZES}
    jobs = (f"--name={bs} --stonewall --bs={bs} --size={total}" for bs, total in totals.items())
    guest.run(verifying_command(disk, " ".join(jobs)))
    verified = {int(job["jobname"]): job["read"]["io_bytes"] for job in finished_jobs(guest)}
    if verified != totals:
        raise RuntimeError(f"fio verified {verified}, not {totals}")
    return sum(totals.values())
