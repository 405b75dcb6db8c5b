# SPDX-License-Identifier: GPL-2.0
"""What the project's own guests ask of the launcher of softib-run."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.virtiofs import Virtiofs
from harness.workspace import Workspace
from softib_run import host, kernel
from softib_run.architecture import X86_64
from softib_run.plan import Launch, Plan, Run
from softib_run.qemu import Hardware, card
from softib_run.wiring import plug

AGENT = Path(__file__).resolve().parent / "inside/agent.py"
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/tmp", "LANG": "C"}
# A test needs 2 GiB of huge pages, and the checkers take and scatter much of the rest.
MEMORY_MIB = 3072
DEBUG_MEMORY_MIB = 4096

# Persistent memory, which a guest ignores until it loads the drivers.
NVDIMM = (
    "-M nvdimm=on -m slots=1,maxmem=5G"
    " -object memory-backend-memfd,id=nvram,size=32M,share=on -device nvdimm,memdev=nvram"
)

# A test fails on these reports anyway, and can say more of them in a guest that goes on.
PARAMETERS = "loglevel=5 softlockup_panic=0 watchdog_thresh=10 hung_task_panic=0"
SYSTEM_PARAMETERS = "rootfstype=virtiofs root=root rw"
# The tests use huge pages of 2 MiB. With pages of 64 KiB, the default would be 512 MiB.
LARGE_PAGE_PARAMETERS = "default_hugepagesz=2M"

# Any slab debugging turns the allocator's per-CPU sheaves off. Their stale pointers would hide the
# last few objects of each size from kmemleak.
# A link holds its netdev while the RDMA core removes its sysfs files, which the checkers slow down.
# Unless new pages are zeroed, programs crash once the caches are dropped, even with no driver.
DEBUG_PARAMETERS = "slab_debug=Z init_on_alloc=1 sysctl.net.core.netdev_unregister_timeout_secs=120"

# Each instruction takes a nanosecond, and so a cycle of the TSC. An idle guest's clock jumps ahead.
COUNTING_ARGUMENTS = "-icount shift=0,sleep=off"
# The kernel's first estimate of the TSC's rate is far off. The jumps would look like hung tasks.
COUNTING_PARAMETERS = "tsc_early_khz=1000000 nowatchdog sysctl.kernel.hung_task_timeout_secs=0"


@dataclass(frozen=True)
class Options:
    cpus: int = 2
    counting: bool = False
    """It has one emulated CPU instead, and its clock counts instructions."""
    attachable: bool = False
    """It has the heartbeat that `Guest.attach` needs."""
    kernel_arguments: str = ""
    work: Path | None = None
    """A folder that it can mount by the tag "work", and write to as that folder's owner."""
    system: Path | None = None
    """An installed Debian to boot with its own init, instead of the workbench's root."""
    cables: Mapping[int, socket.socket] = field(default_factory=dict)
    """What the cards from eth1 on are plugged into, by the last byte of their addresses."""


USUAL = Options()


def start_shares(workspace: Workspace, options: Options) -> list[Virtiofs]:
    shares = []
    if options.system:
        shares.append(Virtiofs("root", options.system, workspace.scratch, "--cache=always"))
    if options.work:
        owner = options.work.stat()
        ids = f"--translate-uid=map:0:{owner.st_uid}:1", f"--translate-gid=map:0:{owner.st_gid}:1"
        shares.append(Virtiofs("work", options.work, workspace.scratch, *ids))
    return shares


def plan(options: Options) -> Plan:
    """It starts inside/agent.py, whose end is that of the guest."""
    script = (
        "mount -t tmpfs tmpfs /tmp; cd /tmp; exec >/dev/console 2>&1\n"
        f"{{ python3 -IS {AGENT} || true; echo b >/proc/sysrq-trigger; }} &"
    )
    return Plan([Run(Launch(["sh", "-ec", script], ENVIRONMENT))], has_heartbeat=options.attachable)


def hardware(
    workspace: Workspace,
    options: Options,
    console: Path,
    agent: socket.socket,
    cable: Path,
    is_first_on_cable: bool,
    shares: list[Virtiofs],
) -> Hardware:
    """The guest's first network card is plugged into the Unix socket `cable`."""
    is_debug = workspace.kernel.name == "debug"
    memory = DEBUG_MEMORY_MIB if is_debug else MEMORY_MIB
    architecture = workspace.kernel.architecture
    server = "on" if is_first_on_cable else "off"
    arguments = f"""
        {NVDIMM if architecture == X86_64 else ""} {COUNTING_ARGUMENTS if options.counting else ""}
        -chardev socket,id=agent,fd={agent.fileno()} -device virtserialport,chardev=agent,nr=2
        -netdev stream,id=cable,server={server},addr.type=unix,addr.path={cable}
    """.split()
    arguments += card("cable", 1 if is_first_on_cable else 2)
    for address, end in options.cables.items():
        arguments += [*plug(f"cable{address}", end), *card(f"cable{address}", address)]
    if shares:
        arguments += ["-object", f"memory-backend-memfd,id=ram,size={memory}M,share=on"]
        arguments += ["-M", "memory-backend=ram", *(word for it in shares for word in it.arguments)]
    parameters = [
        PARAMETERS,
        SYSTEM_PARAMETERS if options.system else "",
        DEBUG_PARAMETERS if is_debug else "",
        LARGE_PAGE_PARAMETERS if workspace.kernel.has("ARM64_64K_PAGES") else "",
        COUNTING_PARAMETERS if options.counting else "",
        options.kernel_arguments,
    ]
    return Hardware(
        kernel.other(workspace.kernel.image, None),
        None if options.system else workspace.init,
        1 if options.counting else options.cpus,
        memory,
        not (options.counting or host.kvm_obstacle(architecture)),
        parameters,
        arguments=arguments,
        sockets=[agent, *options.cables.values()],
        root=workspace.kernel.root,
        console=console,
    )
