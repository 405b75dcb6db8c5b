# SPDX-License-Identifier: GPL-2.0
"""Writable shares that 9p cannot give: with owners translated, or as a root without initramfs."""

import socket
import subprocess
from pathlib import Path


class Virtiofs:
    """A virtiofsd, which ends with its guest. That guest's memory has to be shared."""

    def __init__(self, tag: str, folder: Path, scratch: Path, *options: str) -> None:
        path = scratch / f"{tag}.virtiofs"
        path.unlink(missing_ok=True)
        device = f"vhost-user-fs-pci,chardev={tag},tag={tag}"
        self.arguments = ["-chardev", f"socket,id={tag},path={path}", "-device", device]
        """For QEMU."""
        # Listening before either process starts leaves nothing to wait for.
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            usual = [f"--fd={listener.fileno()}", "--log-level=error", "--sandbox=chroot"]
            self._process = subprocess.Popen(
                ["/usr/libexec/virtiofsd", f"--shared-dir={folder}", *usual, *options],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
            )

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()
