# SPDX-License-Identifier: GPL-2.0
"""One run, from its options to its status."""

import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from softib_run import cluster, host, kernel, options, plan
from softib_run.channel import Channel
from softib_run.errors import OWN_FAILURE, TIMED_OUT, RunError
from softib_run.kernel_log import FAULT_TAINTS, Record
from softib_run.qemu import Qemu
from softib_run.session import SILENT_TICKS, Ending, Session

MAX_COMPLAINTS = 20


def say(text: str) -> None:
    print(f"softib-run: {text}", file=sys.stderr)


def _save(log: str) -> str:
    """In the present folder, where a CI job finds it. Returns a sentence that says so."""
    with tempfile.NamedTemporaryFile(
        "w", prefix="softib-run-", suffix=".log", dir=".", delete=False
    ) as file:
        file.write(log)
    return f"The kernel's log is in {Path(file.name).name}."


def _status_of(report: plan.Json) -> int:
    """A negative one is that of a signal."""
    records = [Record.parse(each) for each in report["log"]]
    complaints = [record.text for record in records if record.is_complaint]
    for text in complaints[:MAX_COMPLAINTS]:
        print(f"kernel: {text}", file=sys.stderr)
    whole = [*map(Record.parse, report["boot_log"]), *records]
    has_warned = report["tainted"] & FAULT_TAINTS or any(each.is_splat for each in whole)
    if has_warned or len(complaints) > MAX_COMPLAINTS:
        where = _save("".join(f"{record.text}\n" for record in whole))
        if has_warned:
            raise RunError(f"the guest's kernel has warned of a fault. {where}")
        say(f"the guest's kernel has said more. {where}")
    if report["failure"]:
        raise RunError(report["failure"])
    return int(report["status"])


def _conclude(ending: Ending, session: Session, qemu: Qemu) -> int:
    if ending is Ending.REPORTED:
        status = _status_of(session.report)
        if session.capture_error:
            raise RunError(f"the capture is incomplete: {session.capture_error.strerror}")
        return status
    if ending is Ending.GONE:
        qemu.kill()
        if not qemu.console:
            raise RunError(f"QEMU has ended: {qemu.messages.strip() or 'it was killed'}")
        causes = [
            line.partition("] ")[2] or line
            for line in qemu.console.splitlines()
            if "Kernel panic" in line
        ]
        cause = f" ({causes[0]})" if causes else ""
        raise RunError(f"the guest has crashed or shut down{cause}. {_save(qemu.console)}")
    registers = qemu.dump()
    where = f"{_save(qemu.console + registers)} It has the guest's CPUs and tasks."
    if ending is Ending.SILENT:
        raise RunError(f"the guest has not answered for {SILENT_TICKS} seconds. {where}")
    say(f"the time is up. {where}")
    return TIMED_OUT


def _run(given: options.Options) -> int:
    host.find_qemu()
    if host.hides_the_system(Path.cwd()):
        raise RunError(f"{Path.cwd()} would hide the guest's own files: run from another folder")
    image = kernel.own()
    if given.kernel:
        image = kernel.other(given.kernel, given.modules)
    orders = plan.build(given, image, cluster.nodes(given.nodes, given.fabric))
    if host.lacks_rdma_core():
        say(
            "rdma-core's rxe provider is missing, so programs may find no device:"
            " install ibverbs-providers (on Fedora, libibverbs)"
        )
    obstacle = host.kvm_obstacle()
    say(f"using emulation, which is slower than KVM ({obstacle})" if obstacle else "using KVM")

    with ExitStack() as undo:
        capture = undo.enter_context(given.capture.open("wb")) if given.capture else None
        qemu = Qemu(given, image, plan.kernel_parameters(given), kvm=not obstacle)
        undo.callback(qemu.kill)
        session = Session(Channel(qemu.port), orders, capture)
        return _conclude(session.run(given.timeout), session, qemu)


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
