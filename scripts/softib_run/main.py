# SPDX-License-Identifier: GPL-2.0
"""One run, from its options to its status."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from softib_run import cluster, furnishing, host, kernel, options, verdict, wiring
from softib_run.errors import OWN_FAILURE, RunError, say
from softib_run.fabric import Fabric
from softib_run.machine import Machine
from softib_run.session import Session


def _run(given: options.Options) -> int:
    if host.hides_the_system(Path.cwd()):
        raise RunError(f"{Path.cwd()} would hide the guest's own files: run from another folder")
    image = kernel.own()
    if given.kernel:
        image = kernel.other(given.kernel, given.modules, "softib")
    if not image.architecture.is_native:
        raise RunError(f"{image.image} is for {image.architecture.name}, and this machine is not")
    host.find_qemu(image.architecture)
    fabric = Fabric(given.fabric, given.nodes) if given.fabric else None
    nodes = cluster.nodes(given.nodes, fabric)
    if given.like is not None:
        cluster.check_profile(given.like)
    guests = [[node] for node in nodes] if given.separate else [nodes]
    if host.lacks_rdma_core():
        say(
            "rdma-core's rxe provider is missing, so programs may find no device:"
            " install ibverbs-providers (on Fedora, libibverbs)"
        )
    obstacle = host.kvm_obstacle(image.architecture)
    say(f"using emulation, which is slower than KVM ({obstacle})" if obstacle else "using KVM")

    with ExitStack() as undo:
        capture = undo.enter_context(given.capture.open("wb")) if given.capture else None
        machines = []
        hardware = wiring.hardware(guests, given, image, kvm=not obstacle)
        for own, each in zip(guests, hardware, strict=True):
            orders = furnishing.plan_for(own, nodes, fabric, given, image)
            machines.append(Machine(own[0].name, each, orders))
            undo.callback(machines[-1].stop)
        session = Session(machines, furnishing.command(given, nodes), capture)
        return verdict.status_of(session, *session.run(given.timeout))


def main(arguments: Sequence[str] | None = None) -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        status = _run(options.parse(arguments))
    except (RunError, OSError) as error:
        say(str(error))
        return OWN_FAILURE
    if status == -signal.SIGINT:
        # A shell stops its script only if the command has died of this.
        signal.raise_signal(signal.SIGINT)
    return status if status >= 0 else 128 - status
