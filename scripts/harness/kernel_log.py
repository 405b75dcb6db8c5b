# SPDX-License-Identifier: GPL-2.0
"""Tells the kernel's complaints from its ordinary messages."""

import re
from dataclasses import dataclass
from typing import Self

KERN_WARNING = 4

# Warnings that no driver can avoid: about an out-of-tree module, a virtual netdev, a busy host,
# IPoIB's connected mode, or IB_EVENT_DEVICE_FATAL, which ib_srpt does not know.
HARMLESS = re.compile(
    r"loading out-of-tree module taints kernel"
    r"|speed is unknown, defaulting to"
    r"|^hrtimer: interrupt took"
    r"|^clocksource: "
    r"|^sched: (DL replenish lagged|RT throttling activated)"
    r"|^ib_srpt received unrecognized IB event 8$"
    r"|^workqueue: .* hogged CPU"
    r"|^ib\d+: (enabling connected mode|mtu > \d+) will cause multicast packet drops"
    # A call to all other CPUs is broadcast, and so reaches one that is on its way online.
    r"|^APIC: Stale IRR: 10000000(,00000000){7}$"
)

# A cycle of two locks, nvmet's and rdma_cm's, in which no driver has a part. It takes a port's
# removal, and a connection whose first command overtakes the end of its handshake, in either order.
_PORT_REMOVAL = r".*handler_mutex.*rdma_destroy_id.*\n.*\n.*nvmet_config_sem.*subsys_drop_link.*"
_EARLY_COMMAND = r".*nvmet_config_sem.*at: nvmet_.*\n.*\n.*handler_mutex.*cma_ib_handler.*"
NVMET_LOCK_CYCLE = re.compile(
    r"=+\nWARNING: possible circular locking dependency detected\n"
    rf"(.*\n){{3}}({_PORT_REMOVAL}|{_EARLY_COMMAND})\n"
    r"(.*\n){2}.*-> #1 "
    r"(?s:.*?)</TASK>"
)


@dataclass(frozen=True)
class Record:
    level: int
    text: str

    @classmethod
    def parse(cls, record: str) -> Self:
        """From the format of /dev/kmsg."""
        header, text = record.splitlines()[0].split(";", 1)
        return cls(int(header.split(",")[0]) & 7, text)

    @property
    def is_complaint(self) -> bool:
        """Oopses, WARN(), lockdep, KASAN and stalls all log at warning level or worse."""
        return self.level <= KERN_WARNING and not HARMLESS.search(self.text)
