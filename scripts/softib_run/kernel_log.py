# SPDX-License-Identifier: GPL-2.0
"""Tells the kernel's complaints from its ordinary messages."""

import re
from dataclasses import dataclass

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

# What begins the report of a fault in the kernel, as against a driver's remark on its peer.
_SPLAT = re.compile(
    r"^(WARNING|BUG|UBSAN|Oops)\b|^watchdog: BUG|^rcu: INFO: .*stall|^INFO: task .* blocked"
    r"|^unregister_netdevice: waiting"
)
# A bad page, an oops, a WARN() and a soft lockup leave these, even if the log has overflowed.
FAULT_TAINTS = 1 << 5 | 1 << 7 | 1 << 9 | 1 << 14


@dataclass(frozen=True)
class Record:
    level: int
    text: str

    @classmethod
    def parse(cls, record: str) -> "Record":
        """From the format of /dev/kmsg."""
        header, text = record.splitlines()[0].split(";", 1)
        return cls(int(header.split(",")[0]) & 7, text)

    @property
    def is_complaint(self) -> bool:
        """Oopses, WARN(), lockdep, KASAN and stalls all log at warning level or worse."""
        return self.level <= KERN_WARNING and not HARMLESS.search(self.text)

    @property
    def is_splat(self) -> bool:
        return self.is_complaint and bool(_SPLAT.search(self.text))
