# SPDX-License-Identifier: GPL-2.0
"""The QEMU process. It has no files but in memory, and cannot outlive us."""

import contextlib
import ctypes
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from softib_run import host
from softib_run.kernel import PAYLOAD, Kernel, initramfs
from softib_run.options import Options

PR_SET_PDEATHSIG = 1
DUMP_SECONDS = 30

# An NMI or a lasting hang ends in a panic, which prints every CPU and task.
KERNEL_PARAMETERS = (
    "console=ttyS0 loglevel=2 log_buf_len=4M mitigations=off tsc=reliable no_timer_check"
    " net.ifnames=0 panic=-1 oops=panic panic_sys_info=tasks,all_bt panic_console_replay"
    " unknown_nmi_panic softlockup_panic=1 watchdog_thresh=30 hung_task_panic=1"
)


def _memory_file(data: bytes = b"") -> int:
    descriptor = os.memfd_create("softib-run")
    Path(_path(descriptor)).write_bytes(data)
    return descriptor


def _path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _share(tag: str, folder: Path, is_writable: bool = False) -> list[str]:
    # QEMU reads two commas as one that belongs to the value.
    where = f"path={str(folder).replace(',', ',,')},readonly={'off' if is_writable else 'on'}"
    return ["-virtfs", f"local,mount_tag={tag},{where},security_model=none,multidevs=remap"]


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Qemu:
    """Start it from the main thread, whose end is what kills it."""

    def __init__(self, options: Options, kernel: Kernel, parameters: list[str], kvm: bool) -> None:
        self._messages, self._console = _memory_file(), _memory_file()
        ramdisk = _memory_file(initramfs(kernel))
        self.port, port = socket.socketpair()
        self._monitor, monitor = socket.socketpair()
        arguments = f"""
            -M q35,sata=off,smbus=off -smp {options.cpus} -m {options.memory}M
            -accel {"kvm -cpu host" if kvm else f"tcg -cpu {host.EMULATED_CPU}"}
            -nodefaults -no-user-config -display none -no-reboot -initrd {_path(ramdisk)}
            -chardev file,id=console,path={_path(self._console)} -serial chardev:console
            -chardev socket,id=monitor,fd={monitor.fileno()} -mon monitor
            -chardev socket,id=port,fd={port.fileno()}
            -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=port
            -device virtio-rng-pci
        """.split()
        for index in range(options.nodes if options.net else 0):
            arguments += ["-netdev", f"user,id=wan{index},ipv6=off"]
            arguments += ["-device", f"virtio-net-pci,netdev=wan{index},romfile="]
        arguments += [
            *_share("root", Path("/")),
            *_share("payload", PAYLOAD),
            *_share("work", Path.cwd(), is_writable=True),
            *["-kernel", str(kernel.image), "-append", " ".join([KERNEL_PARAMETERS, *parameters])],
        ]
        with port, monitor:
            self._process = subprocess.Popen(
                [host.find_qemu(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._messages,
                stderr=self._messages,
                pass_fds=[ramdisk, self._console, port.fileno(), monitor.fileno()],
                # The terminal's signals are for the command.
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )

    @property
    def messages(self) -> str:
        """QEMU's own."""
        return Path(_path(self._messages)).read_text(errors="replace")

    @property
    def console(self) -> str:
        return Path(_path(self._console)).read_text(errors="replace").replace("\r", "")

    def dump(self) -> str:
        """Makes the kernel print its CPUs and tasks, which ends it. Returns the registers."""
        said = b""
        self._monitor.settimeout(DUMP_SECONDS)
        with contextlib.suppress(OSError):
            self._monitor.sendall(b"info registers -a\nnmi\n")
            while more := self._monitor.recv(1 << 16):
                said += more
        lines = said.decode(errors="replace").splitlines()
        return "".join(f"{line}\n" for line in lines if re.match(r"CPU#|[A-Z]\w+ ?=", line))

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
