# SPDX-License-Identifier: GPL-2.0
"""What makes a guest an ordinary machine with RDMA devices, and the command feel at home."""

import grp
import os
import pwd
from pathlib import Path

from softib_run import cluster, plan
from softib_run.cluster import COMMANDS, TOOLS, Node
from softib_run.fabric import Fabric
from softib_run.kernel import GUEST_PAYLOAD, PAYLOAD, Kernel
from softib_run.options import Options

KMOD_NAMES = ("modprobe", "insmod", "rmmod", "lsmod", "modinfo")
MPI_HOSTS = "/run/softib/mpi-hosts"
QEMU_DNS = "10.0.2.3"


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


def _files(options: Options, nodes: list[Node], first: Node) -> dict[str, str]:
    return {
        "/etc/hostname": f"{first.name}\n",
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


def command(options: Options, nodes: list[Node]) -> plan.Launch:
    user = plan.ROOT if options.root else plan.User(os.getuid(), os.getgid(), os.getgroups())
    environment = {
        **_mpi_defaults(user.uid == 0, len(nodes) > 1),
        # git then trusts the caller's repositories.
        **({"SUDO_UID": str(os.getuid()), "SUDO_GID": str(os.getgid())} if options.root else {}),
        **os.environ,
        "PATH": f"{COMMANDS}:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin:{TOOLS}",
        "SOFTIB_NODES": " ".join(node.name for node in nodes),
        "SOFTIB_DEVICES": " ".join(node.device for node in nodes),
    }
    return plan.Launch(options.command, environment, Path.cwd(), user, settings=plan.Settings.own())


def _check(options: Options, node: Node) -> list[plan.Service]:
    words = [f"--ignore={reasons}" for reasons in options.ignore]
    if options.shake is not None:
        words += [f"--shake={options.shake}", *([] if options.check else ["--only-shake"])]
    service = plan.Service(node.as_root("softibctl", "check", "--all", *words), "Checking", False)
    return [service] if options.check or words else []


def _probes(options: Options, nodes: list[Node], own: list[Node]) -> list[plan.Service]:
    first, devices = nodes[0].device, {node.device for node in nodes}
    rules = (rule if rule[0] in devices else [first, *rule] for rule in options.inject)
    wanted = [("Holding", "inject", rule) for rule in rules]
    if options.capture:
        wanted.insert(0, ("Capturing", "capture", [first, "-w", "-"]))
    return [
        plan.Service(own[0].as_root("softibctl", verb, *words), banner, verb == "capture")
        for banner, verb, words in wanted
        if any(node.device == words[0] for node in own)
    ]


def plan_for(
    own: list[Node], nodes: list[Node], fabric: Fabric | None, options: Options, kernel: Kernel
) -> plan.Plan:
    """For the guest that holds `own`, of the cluster's `nodes`."""
    has_peers = own != nodes
    return plan.Plan(
        steps=[*cluster.steps(own, fabric, options.like, has_peers, options.net)],
        files=_files(options, nodes, own[0]),
        links=_links(kernel),
        folders={f"/run/user/{os.getuid()}": os.getuid()},
        shares={"payload": GUEST_PAYLOAD, "work": Path.cwd()},
        nodes=[node.name for node in own],
        peers=[plan.Peer(it.name, it.index, it.index > 0) for it in nodes if it not in own],
        services=[*_probes(options, nodes, own), *_check(options, own[0])],
    )
