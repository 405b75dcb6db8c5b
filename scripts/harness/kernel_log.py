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
)

# A cycle between nvmet and rdma_cm, in which no driver has a part. lockdep sees it when a port is
# removed after some connection's first command has overtaken the end of its handshake.
NVMET_LOCK_CYCLE = re.compile(
    r"=+\nWARNING: possible circular locking dependency detected\n"
    r"(.*\n){3,4}.*handler_mutex.*rdma_destroy_id.*\n"
    r"(.*\n){1,2}.*nvmet_config_sem.*nvmet_port_subsys_drop_link"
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
