# SPDX-License-Identifier: GPL-2.0
"""Installing softib into a fresh Debian, from the packages and with `make install`."""

from pathlib import Path

import pytest

from harness import tools
from harness.driver import Driver, loaded_modules
from harness.endpoint import Endpoint
from harness.system import System
from harness.waiting import wait_until
from harness.workspace import BUILD

pytestmark = pytest.mark.long

PACKAGES = {BUILD / "deb": "/mnt"}
CONFIG = """link rxe0 type rxe netdev eth0
lnik typo type softib
link late type rxe netdev dummy0
fabric ring.net hcas 2
"""


@pytest.fixture
def system(pool):
    pool.stop()
    with System(pool.workspace) as system:
        yield system


def boot_up(guest, driver):
    """The endpoint that eth0 will be. What the kernel has said of the machine is not ours."""
    wait_until(lambda: "eth0" in guest.list_folder("/sys/class/net"), "eth0")
    assert [line for line in guest.take_complaints() if "softib" in line] == []
    end = Endpoint(Driver(guest, driver), None, "eth0", "rxe0", "10.0.0.1", "fd00::1")
    end.configure_netdev()
    return end


def run_perftest(end):
    end.wait_until_usable()
    end.driver.require_owner_of(end.link)
    tools.perftest(end, end, "ib_write_bw -R -n 50").wait()


def assert_rdma_rxe_is_back(system):
    assert system.run("dkms status; find /usr -name 'softib*' -o -name _softibctl") == ""
    with system.boot("removed") as guest:
        end = boot_up(guest, "rxe")
        end.add_link()
        guest.run("modprobe rdma_ucm")
        run_perftest(end)


def test_the_packages(system):
    series = system.release.rsplit(".", 1)[0]
    version = f"$(dpkg-query -W -f '${{Version}}' linux-headers-{system.release})"

    # Without the source, it installs and says what is missing.
    output = system.run("apt-get install -y /mnt/softib{-dkms,ctl}_*.deb", PACKAGES)
    assert f'"apt install linux-source-{series}=' in output
    system.run(f"apt-get install -y linux-source-{series}={version}")
    system.run(f"dkms autoinstall -k {system.release}")
    assert f"{system.release}, x86_64: installed" in system.run("dkms status")

    # Debian's own, older kernel can still be installed.
    output = system.run("apt-get install -y linux-headers-amd64/trixie linux-image-amd64/trixie")
    assert "softib is not built: Linux 6.12" in output

    with system.boot("first") as guest:
        end = boot_up(guest, "softib")
        assert "softib" not in loaded_modules(guest)
        end.add_link()
        run_perftest(end)
        guest.run("softibctl doctor; modprobe -r rdma_rxe")
        assert "softib" not in loaded_modules(guest)
        guest.run("modprobe rdma_rxe")
        assert loaded_modules(guest).keys() & {"softib", "rdma_rxe"} == {"softib"}
        guest.run("rmmod softib")
        guest.run("rdma link add ib0 type softib netdev lo; ls /dev/infiniband/umad0")
        guest.run("softibctl fabric generate ring >/etc/softib/ring.net")
        guest.write("/etc/softib/softib.conf", CONFIG)

    with system.boot("second") as guest:
        end = boot_up(guest, "softib")
        wait_until(lambda: end.has_link, "the link to be back")
        guest.run("ip link add dummy0 type dummy")
        guest.run("systemctl is-system-running --wait", check=False)
        assert guest.list_folder("/sys/class/infiniband") == ["hca0", "hca1", "late", "rxe0"]
        later = guest.run("systemctl show --value -p Before softib").output.split()
        assert {"opensm.service", "nvmf-autoconnect.service", "iscsid.service"} <= set(later)
        assert "ordering cycle" not in guest.run("journalctl -b").output
        assert "softib.conf, line 2: expected" in guest.run("journalctl -b -u softib").output
        run_perftest(end)

    # It has the udev rules that load the upper protocols for an adapter.
    system.run("apt-get install -y rdma-core")
    with system.boot("with-udev") as guest:
        boot_up(guest, "softib")
        wait_until(lambda: "ib_ipoib" in loaded_modules(guest), "udev to load IPoIB")
    system.run("apt-get purge -y rdma-core")

    # On a kernel for which it is not built, the name is rdma_rxe's again.
    system.run(f"dkms remove softib/$(ls /var/lib/dkms/softib | head -1) -k {system.release}")
    with system.boot("unbuilt") as guest:
        end = boot_up(guest, "rxe")
        # Until then, not even the RDMA core is loaded.
        wait_until(lambda: "rdma_rxe" in loaded_modules(guest), "rdma_rxe to load")
        wait_until(lambda: end.has_link, "the link to be back")
        end.driver.require_owner_of(end.link)
        guest.run("rdma link delete rxe0; modprobe -r rdma_rxe; modprobe rdma_rxe")

    system.run("rm /etc/softib/ring.net; apt-get purge -y softib-dkms softibctl")
    assert not (system.root / "etc/softib").exists()
    assert_rdma_rxe_is_back(system)


def test_make_install(system):
    """For a kernel whose tree has its Rust metadata, with the softibctl that `make deb` built."""
    tree = Path("/kernel")
    binds = {BUILD / "deb/softib": "/mnt", tree: str(tree)}
    make = f"make -C /mnt KVER={system.release}"
    system.run(
        "apt-get install -y dkms rustc bindgen libclang-dev libc6-dev pahole libelf1t64 libdw1t64\n"
        f"ln -sfn {tree}/stock /lib/modules/{system.release}/build"
    )

    system.run(f"{make} install", binds)
    (system.root / "etc/softib/softib.conf").write_text(CONFIG.splitlines()[0])
    with system.boot("installed") as guest:
        end = boot_up(guest, "softib")
        wait_until(lambda: end.has_link, "the link to be restored")
        run_perftest(end)
    system.run(f"{make} uninstall", binds)

    assert (system.root / "etc/softib/softib.conf").exists()
    assert_rdma_rxe_is_back(system)
