# SPDX-License-Identifier: GPL-2.0
"""One QEMU process, with the virtiofsd that serves its files."""

import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from harness.waiting import HANG_SECONDS
from harness.workspace import Workspace
from softib_run import host

INIT = Path(__file__).resolve().parent / "inside/init"
# A test needs 2 GiB of huge pages, and the checkers take and scatter much of the rest.
MEMORY = "3G"
DEBUG_MEMORY = "4G"
START_SECONDS = 60

# Persistent memory, which a guest ignores until it loads the drivers.
NVDIMM = (
    "-M nvdimm=on -m slots=1,maxmem=5G"
    " -object memory-backend-memfd,id=nvram,size=32M,share=on -device nvdimm,memdev=nvram"
)

# The workbench's QEMU knows more of the features that make a copy use `rep movsb`.
EMULATED_CPU = f"{host.EMULATED_CPU},-fzrm,-fsrs,-fsrc"

KERNEL_ARGUMENTS = (
    "rootfstype=virtiofs root=root"
    " console=ttyS0 loglevel=5 log_buf_len=4M panic=-1 oops=panic"
    " mitigations=off tsc=reliable no_timer_check"
)
WORKBENCH_KERNEL_ARGUMENTS = f" ro devtmpfs.mount=0 init={INIT}"
SYSTEM_KERNEL_ARGUMENTS = " rw net.ifnames=0"

# Any slab debugging turns the allocator's per-CPU sheaves off. Their stale pointers would hide the
# last few objects of each size from kmemleak.
# A link holds its netdev while the RDMA core removes its sysfs files, which the checkers slow down.
# Unless new pages are zeroed, programs crash once the caches are dropped, even with no driver.
DEBUG_KERNEL_ARGUMENTS = (
    " slab_debug=Z init_on_alloc=1 sysctl.net.core.netdev_unregister_timeout_secs=120"
)

# Each instruction takes a nanosecond, and so a cycle of the TSC. An idle guest's clock jumps ahead.
COUNTING_OPTIONS = "-icount shift=0,sleep=off -smp 1"
# The kernel's first estimate of the TSC's rate is far off. The jumps would look like hung tasks.
COUNTING_KERNEL_ARGUMENTS = (
    " tsc_early_khz=1000000 nowatchdog sysctl.kernel.hung_task_timeout_secs=0"
)


@dataclass(frozen=True)
class Options:
    cpus: int = 2
    counting: bool = False
    """It has one emulated CPU instead, and its clock counts instructions."""
    terminal: bool = False
    """Its second serial port is this process's terminal."""
    kernel_arguments: str = ""
    work: Path | None = None
    """A folder that it can mount by the tag "work", and write to as that folder's owner."""
    system: Path | None = None
    """An installed Debian to boot with its own init, instead of the workbench's root."""


USUAL = Options()


def _listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    listener.settimeout(START_SECONDS)
    return listener


def _start_virtiofsd(path: Path, arguments: list[str], log: BinaryIO) -> subprocess.Popen[bytes]:
    with _listen(path) as listener:
        listener.setblocking(True)
        return subprocess.Popen(
            [
                "/usr/libexec/virtiofsd",
                f"--fd={listener.fileno()}",
                "--log-level=error",
                *arguments,
            ],
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stderr=log,
        )


def _shares(options: Options) -> dict[str, list[str]]:
    """The arguments of virtiofsd for each tag."""
    if options.system:
        shares = {"root": [f"--shared-dir={options.system}", "--sandbox=chroot", "--cache=always"]}
    else:
        shares = {"root": ["--shared-dir=/", "--readonly", "--sandbox=none", "--cache=always"]}
    if options.work:
        owner = options.work.stat()
        shares["work"] = [
            f"--shared-dir={options.work}",
            "--sandbox=chroot",
            f"--translate-uid=map:0:{owner.st_uid}:1",
            f"--translate-gid=map:0:{owner.st_gid}:1",
        ]
    return shares


def _kernel_arguments(kernel: str, options: Options) -> str:
    arguments = KERNEL_ARGUMENTS
    arguments += SYSTEM_KERNEL_ARGUMENTS if options.system else WORKBENCH_KERNEL_ARGUMENTS
    if kernel == "debug":
        arguments += DEBUG_KERNEL_ARGUMENTS
    if options.counting:
        arguments += COUNTING_KERNEL_ARGUMENTS
    return f"{arguments} {options.kernel_arguments}"


class Machine:
    """A running virtual machine.

    Its only network card is cabled to a Unix socket: its own, or that of `cabled_to`.
    """

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        cabled_to: "Machine | None" = None,
        options: Options = USUAL,
    ) -> None:
        self.console = workspace.logs / f"{name}.console.log"
        self.cable: Path = cabled_to.cable if cabled_to else workspace.scratch / f"{name}.cable"
        agent_path = workspace.scratch / f"{name}.agent"
        plug = f"server={'off' if cabled_to else 'on'},addr.type=unix,addr.path={self.cable}"
        is_emulated = options.counting or host.kvm_obstacle()
        accelerator = f"tcg -cpu {EMULATED_CPU}" if is_emulated else "kvm -cpu host"
        cpus = COUNTING_OPTIONS if options.counting else f"-smp {options.cpus}"
        memory = DEBUG_MEMORY if workspace.kernel == "debug" else MEMORY
        arguments = f"""
            -M q35,memory-backend=ram -accel {accelerator} {cpus} -m size={memory}
            -object memory-backend-memfd,id=ram,size={memory},share=on {NVDIMM}
            -nodefaults -display none -no-reboot -kernel /kernel/{workspace.kernel}.image
            -chardev file,id=console,path={self.console},append=on -serial chardev:console
            -chardev socket,id=agent,path={agent_path}
            -device virtio-serial-pci -device virtserialport,chardev=agent,nr=1
            -netdev stream,id=cable,{plug}
            -device virtio-net-pci,netdev=cable,romfile=,mac=02:00:00:00:00:0{2 if cabled_to else 1}
        """.split()
        arguments += ["-append", _kernel_arguments(workspace.kernel, options)]
        if options.terminal:
            arguments += ["-chardev", "stdio,id=terminal,signal=off", "-serial", "chardev:terminal"]

        # Listening before either process starts leaves nothing to wait for.
        with _listen(agent_path) as agent, self.console.open("ab") as log:
            self._servers = []
            for tag, serve in _shares(options).items():
                path = workspace.scratch / f"{name}.{tag}"
                self._servers.append(_start_virtiofsd(path, serve, log))
                arguments += ["-chardev", f"socket,id={tag},path={path}"]
                arguments += ["-device", f"vhost-user-fs-pci,chardev={tag},tag={tag}"]
            self._qemu = subprocess.Popen(
                ["qemu-system-x86_64", *arguments],
                stdin=None if options.terminal else subprocess.DEVNULL,
                stderr=log,
            )
            try:
                self.agent, _ = agent.accept()
            except TimeoutError:
                self.stop()
                raise RuntimeError(f"QEMU did not start:\n{self.console_tail()}") from None

    def console_tail(self, lines: int = 120) -> str:
        return "\n".join(self.console.read_text(errors="replace").splitlines()[-lines:])

    def wait_for_reboot(self) -> None:
        """QEMU exits at that point, as it does after a panic."""
        self._qemu.wait(HANG_SECONDS)
        if "reboot: Restarting system" not in self.console_tail():
            raise RuntimeError(f"the guest did not shut down in order:\n{self.console_tail()}")

    def stop(self) -> None:
        # Not SIGKILL: QEMU must get the chance to restore the terminal.
        for process in self._qemu, *self._servers:
            process.terminate()
            process.wait()
