# SPDX-License-Identifier: GPL-2.0
"""What the guest is to do, as rust/guest/plan.rs reads it."""

import grp
import os
import pwd
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from softib_run import cluster
from softib_run.cluster import Await, Node, Run
from softib_run.kernel import GUEST_PAYLOAD, PAYLOAD, Kernel
from softib_run.options import Options

Json = dict[str, Any]

COMMANDS = "/run/softib/bin"
"""First in the command's PATH."""
TOOLS = "/run/softib/tools"
"""Last in it, for a host that lacks them."""
KMOD_NAMES = ("modprobe", "insmod", "rmmod", "lsmod", "modinfo")
MPI_HOSTS = "/run/softib/mpi-hosts"
QEMU_DNS = "10.0.2.3"
HUGE_PAGE_MIB = 2


def _bytes(text: str | Path) -> str:
    """Latin-1 carries any byte through JSON."""
    return os.fsencode(text).decode("latin-1")


def _pairs(mapping: Mapping[str, str | Path]) -> list[tuple[str, str]]:
    return [(_bytes(key), _bytes(value)) for key, value in mapping.items()]


def _as_root(node: Node, argv: Sequence[str]) -> Json:
    return {
        "node": node.name,
        "user": {"uid": 0, "gid": 0, "groups": []},
        "folder": "/",
        "argv": [_bytes(word) for word in argv],
        "environment": _pairs({"PATH": f"{COMMANDS}:{TOOLS}"}),
    }


def _step(step: cluster.Step) -> Json:
    if isinstance(step, Await):
        return {"await": [step.node.name, step.file, step.text]}
    return {"run": [_as_root(step.node, step.argv), step.input]}


def _with_entry(path: str, name: str, entry: str) -> dict[str, str]:
    """The guest cannot ask the host's directory service for the caller's name."""
    lines = os.fsdecode(Path(path).read_bytes()).splitlines()
    if any(line.startswith(f"{name}:") for line in lines):
        return {}
    return {path: "\n".join([*lines, f"{name}:{entry}", ""])}


def _accounts() -> dict[str, str]:
    try:
        user, group = pwd.getpwuid(os.getuid()), grp.getgrgid(os.getgid())
    except KeyError:
        return {}
    entry = f"x:{user.pw_uid}:{user.pw_gid}::{user.pw_dir}:{user.pw_shell}"
    return _with_entry("/etc/passwd", user.pw_name, entry) | _with_entry(
        "/etc/group", group.gr_name, f"x:{group.gr_gid}:"
    )


def _files(options: Options, nodes: list[Node]) -> dict[str, str]:
    return {
        "/etc/hostname": f"{nodes[0].name}\n",
        "/etc/hosts": cluster.hosts_file(nodes),
        "/etc/resolv.conf": f"nameserver {QEMU_DNS}\n" if options.net else "",
        "/run/modprobe.d/softib.conf": (PAYLOAD / "modprobe.conf").read_text(),
        "/run/modprobe.d/dummy.conf": "options dummy numdummies=0\n",
        MPI_HOSTS: "".join(f"{node.name}\n" for node in nodes),
        **_accounts(),
    }


def _links(kernel: Kernel) -> dict[str, str | Path]:
    programs = GUEST_PAYLOAD / "bin"
    links: dict[str, str | Path] = {
        **{f"{COMMANDS}/{name}": "/run/softib/guest" for name in ("softib-on", "ssh", "sudo")},
        f"{COMMANDS}/softibctl": programs / "softibctl",
        "/usr/bin/sudo": f"{COMMANDS}/sudo",
        **{f"{TOOLS}/{name}": programs / name for name in ("ip", "rdma")},
        **{f"{TOOLS}/{name}": programs / "kmod" for name in KMOD_NAMES},
        # The kernel and modprobe.conf call them there.
        **{f"/sbin/{name}": programs / "kmod" for name in KMOD_NAMES},
    }
    if Path("/lib/modules", kernel.release).resolve() != kernel.modules:
        links[f"/lib/modules/{kernel.release}"] = kernel.modules
    return links


def _mpi_defaults(is_root: bool, has_peers: bool) -> dict[str, str]:
    """For Open MPI 4 and 5, and for MPICH."""
    defaults = {
        # There are more ranks than CPUs.
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": "node:oversubscribe",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
    }
    if has_peers:
        defaults |= {
            "OMPI_MCA_rmaps_base_mapping_policy": "node",
            "OMPI_MCA_orte_default_hostfile": MPI_HOSTS,
            "PRTE_MCA_prte_default_hostfile": MPI_HOSTS,
            "HYDRA_HOST_FILE": MPI_HOSTS,
            # Ranks would use TCP in silence: Debian excludes UCX, and Open MPI allows it only mlx*.
            "OMPI_MCA_pml": "^cm",
            "OMPI_MCA_opal_common_ucx_devices": "any",
        }
    if is_root:
        defaults |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    return defaults


def _command(options: Options, nodes: list[Node]) -> Json:
    user = {"uid": os.getuid(), "gid": os.getgid(), "groups": os.getgroups()}
    if options.root:
        user = {"uid": 0, "gid": 0, "groups": []}
    environment = {
        **_mpi_defaults(user["uid"] == 0, len(nodes) > 1),
        **os.environ,
        "PATH": f"{COMMANDS}:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin:{TOOLS}",
        "SOFTIB_NODES": " ".join(node.name for node in nodes),
        "SOFTIB_DEVICES": " ".join(node.device for node in nodes),
    }
    umask = os.umask(0)
    os.umask(umask)
    return {
        "user": user,
        "folder": _bytes(Path.cwd()),
        "argv": [_bytes(word) for word in options.command],
        "environment": _pairs(environment),
        "umask": umask,
    }


def _services(options: Options, nodes: list[Node]) -> list[Json]:
    def service(banner: str, *words: str) -> Json:
        command = _as_root(nodes[0], ["softibctl", *words])
        return {"command": command, "banner": banner, "is_capture": words[0] == "capture"}

    devices = [node.device for node in nodes]
    captures = [service("Capturing", "capture", devices[0], "-w", "-")] if options.capture else []
    rules = (rule if rule[0] in devices else [devices[0], *rule] for rule in options.inject)
    return [*captures, *(service("Holding", "inject", *rule) for rule in rules)]


def build(options: Options, kernel: Kernel, nodes: list[Node]) -> Json:
    """All but the time and the terminal."""
    first = nodes[0]
    preparation = [
        Run(first, ["modprobe", "--all", "softib", "rdma_ucm", "ib_umad"]),
        *cluster.steps(nodes, options.fabric, options.net),
    ]
    return {
        "files": _pairs(_files(options, nodes)),
        "links": _pairs(_links(kernel)),
        "folders": [(f"/run/user/{os.getuid()}", os.getuid())],
        "nodes": [node.name for node in nodes],
        "steps": [_step(step) for step in preparation],
        "services": _services(options, nodes),
        "command": _command(options, nodes),
    }


def kernel_parameters(options: Options) -> list[str]:
    return [
        # Huge pages are there for whoever asks, and cost nothing until then.
        f"sysctl.vm.nr_overcommit_hugepages={options.memory // HUGE_PAGE_MIB}",
        # Each host then sees only its own device.
        *(["ib_core.netns_mode=0"] if options.nodes > 1 else []),
        *options.append,
    ]
