# SPDX-License-Identifier: GPL-2.0
"""softib-run, from its wheel, for a user without privileges."""

import fcntl
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import termios
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from harness import launcher, pages
from harness.launcher import PERFTEST, USER, Launcher, finish
from harness.system import RELEASE_FILE
from harness.waiting import HANG_SECONDS, wait_until
from harness.workspace import CHECKOUT, built_module

pytestmark = pytest.mark.long

AWKWARD = ["a b", "", 'it\'s "$(echo x)" `y`; *', "-n", "ünï\ncödé", "a,b"]
TREE = "softibctl fabric generate fat-tree --leaves 2 --spines 2 --adapters-per-switch 2"
SEPARATE = ["--nodes=2", "--separate"]

each_way = pytest.mark.parametrize(
    "way", [["--"], [*SEPARATE, "--", "softib-on", "node1"]], ids=["direct", "through-a-peer"]
)


@pytest.fixture(scope="module")
def public():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="wheel, ") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def programs(public):
    return launcher.install(public / "venv")


@pytest.fixture
def user(pool, programs, public):
    pool.stop()
    with pool.room_for_a_guest():
        yield Launcher(programs, Path(tempfile.mkdtemp(prefix="it's $(a), ü ", dir=public)))


def guests_of(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


def saved_log(user):
    (path,) = user.folder.glob("softib-run-*.log")
    return path.read_text()


def test_the_wheel_is_small_and_names_its_sources():
    assert launcher.wheel().stat().st_size < 60e6
    with zipfile.ZipFile(launcher.wheel()) as archive:
        (sources,) = (name for name in archive.namelist() if name.endswith("SOURCES.md"))
        assert re.search(r"^\| linux \| 7\.", archive.read(sources).decode(), re.MULTILINE)


@each_way
def test_arguments_streams_and_the_status_are_the_commands(user, way):
    script = 'printf "%s\\0" "$@" "$VALUE" "$PWD"; cat >&2; exit 7'
    words = [*map(os.fsencode, AWKWARD), b"\xff"]
    user.environment["VALUE"] = AWKWARD[2]
    data = os.urandom(300_000)

    outcome = finish(user.start(*way, "sh", "-c", script, "sh", *words, text=False), data)

    assert outcome.returncode == 7
    assert outcome.stdout.split(b"\0") == [*words, AWKWARD[2].encode(), bytes(user.folder), b""]
    notice, _, rest = outcome.stderr.partition(b"\n")
    assert re.match(rb"softib-run: using (KVM|emulation)", notice)
    assert rest == data


def test_only_writes_in_the_present_folder_stay(user):
    outside = user.folder.with_name("outside")
    outside.write_text("old")
    os.chown(outside, USER, USER)

    output = user.shell(
        "id -u; id -G; echo new >../outside; cat ../outside; echo kept >kept;"
        " echo x >/var/tmp/gone;"
        " sudo sh -c 'rm -r /usr/share/man; id -u; echo >roots'; echo ok >/dev/stdout"
    )

    assert output.splitlines() == [str(USER), f"{USER} 77", "new", "0", "ok"]
    assert (outside.read_text(), (user.folder / "kept").read_text()) == ("old", "kept\n")
    assert {path.stat().st_uid for path in user.folder.iterdir()} == {USER}
    assert (Path("/var/tmp/gone").exists(), Path("/usr/share/man").exists()) == (False, True)


def test_the_guest_is_an_ordinary_machine(user):
    checks = {
        "getent hosts $(hostname)": "10.0.0.1 +node0",
        "script -qc tty /dev/null": "/dev/pts/",
        "cat /sys/fs/cgroup/cgroup.subtree_control": "memory",
        "python3 -c 'import mmap; m = mmap.mmap(-1, 4 << 20, 0x40022); m[0] = 1; print(1)'": "1",
        "ulimit -l": "unlimited",
        "ibv_devinfo": r"active_mtu:\s+4096",
        "cat /sys/class/infiniband/rxe0/ports/1/gids/1": "ffff:0a00:0001",
        "strace -e trace=exit_group true 2>&1": r"exit_group\(0\)",
        "gdb -batch -ex run /bin/true": "exited normally",
        "mpirun -n 4 hostname | wc -l": "4",
        "sudo modprobe -a nvme_rdma nvmet_rdma rpcrdma ib_srp ib_iser rdma_rxe; lsmod": "softib",
        "sudo -E -u nobody NAME=value sh -c 'echo $NAME $(id -un)'": "value nobody",
        "cat /sys/module/softib/parameters/max_gids; nproc": "8\n3",
        "ip -brief address | cut -d' ' -f1 | xargs": "^lo eth0$",
        PERFTEST: "BW average",
    }
    script = "; echo ===; ".join(checks)

    outputs = user.shell(script, "--cpus=3", "--append=softib.max_gids=8").split("===\n")

    for (command, pattern), output in zip(checks.items(), outputs, strict=True):
        assert re.search(pattern, output), command


@each_way
def test_a_terminal_is_passed_on_and_restored(user, way):
    master, slave = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    modes = termios.tcgetattr(slave)
    script = (
        "trap 'resized=1' WINCH; stty size; read line; echo got $line;"
        " until [ $resized ]; do sleep 1; done; stty size; echo sleeping; exec sleep 9999"
    )
    leader = ["env", "--default-signal", "setsid", "--ctty"]
    arguments = [*leader, "softib-run", *way, "bash", "-c", script]
    process = user.start_program(*arguments, stdin=slave, stdout=slave, stderr=slave)
    shown = b""

    def expect(text):
        nonlocal shown
        while text not in shown:
            assert select.select([master], [], [], HANG_SECONDS)[0], shown
            shown += os.read(master, 4096)

    expect(b"31 97\r\n")
    os.write(master, b"wrong\x15right\r")
    expect(b"got right\r\n")
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    expect(b"40 120\r\nsleeping")
    os.write(master, b"\x03")

    assert finish(process).returncode == (-signal.SIGINT if way == ["--"] else 128 + signal.SIGINT)
    assert termios.tcgetattr(slave) == modes


@each_way
def test_a_signal_reaches_the_command_and_a_closed_pipe_ends_its_writer(user, way):
    script = "trap 'echo bye >&2; exit 3' TERM; yes || echo $? >&2; while :; do sleep 1; done"
    process = user.start(*way, "bash", "-c", script)
    process.stderr.readline()
    assert process.stdout.readline() == "y\n"

    process.stdout.close()
    assert process.stderr.readline() == f"{128 + signal.SIGPIPE}\n"
    process.terminate()

    assert "bye" in process.stderr.read()
    assert process.wait() == 3


def test_nothing_is_left_after_a_kill(user):
    process = user.start(*SEPARATE, "--", "sh", "-c", "echo started; sleep 9999")
    assert process.stdout.readline() == "started\n"
    first, second = guests_of(process)

    process.kill()

    def is_gone(qemu):
        path = Path(f"/proc/{qemu}/stat")
        return not path.exists() or " Z " in path.read_text()

    wait_until(lambda: is_gone(first) and is_gone(second), "QEMU to end")
    assert finish(process).returncode == -signal.SIGKILL
    assert list(user.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("script", "message", "logged"),
    [
        ("echo '<4>WARNING: at a test' >/dev/kmsg", "has warned of a fault", "WARNING: at a test"),
        ("echo c >/proc/sysrq-trigger", "has crashed", "sysrq triggered crash"),
        ("kill -STOP $PPID; sleep 9999", "has not answered", "task:sleep"),
    ],
    ids=["warning", "crash", "hang"],
)
def test_a_fault_of_the_guest_fails_the_run(user, script, message, logged):
    outcome = user.run("--root", "--", "sh", "-c", script)

    assert (outcome.returncode, message in outcome.stderr) == (125, True), outcome.stderr
    assert logged in saved_log(user)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo '<4>WARNING: x' >/dev/kmsg", "node1's kernel has warned of a fault"),
        ("echo c >/proc/sysrq-trigger", "node1 has crashed"),
        ("kill -STOP $(pgrep -f ^softib-agent)", "node1 has not answered"),
    ],
    ids=["warning", "crash", "hang"],
)
def test_a_fault_of_a_peer_fails_the_run(user, script, message):
    both = 'softib-on node1 sh -c "$0"; softib-on --kill node1'

    outcome = user.run(*SEPARATE, "--root", "--", "sh", "-c", both, script)

    assert (outcome.returncode, message in outcome.stderr) == (125, True), outcome.stderr
    assert "Linux version" in saved_log(user)


def test_separate_hosts_run_mpi_and_outlive_each_other(user, pool):
    shutil.copy(pool.workspace.programs / "mpi-ranks", user.folder)
    script = """
        mpirun -n 3 ./mpi-ranks point-to-point
        ssh node1 'echo one >/tmp/own; ssh node2 "ls /tmp/own || ls /sys/class/infiniband"'
        sudo ip link set eth0 down; ssh node2 hostname; sudo ip link set eth0 up
        ssh node1 'touch started; sleep 9999' 2>&1 & until [ -e started ]; do sleep 1; done
        softib-on --kill node1
        wait $! || echo status $?
        softib-on node1 true 2>&1 || true
        ssh node2 'echo o | sudo tee /proc/sysrq-trigger >/dev/null; sleep 9999' 2>&1 || true
    """

    output = user.shell(script, "--nodes=3", "--separate", "--inject=rxe2 drop --nth 5")

    assert "passed on 3 ranks" in output
    gone = ["ssh: node1 is gone", "status 125", "softib-on: node1 is gone", "ssh: node2 is gone"]
    assert output.splitlines()[-6:] == ["rxe2", "node2", *gone]


@pytest.mark.parametrize("count", [2, 3], ids=["two", "three"])
def test_separate_hosts_share_a_fabric(user, pool, count):
    shutil.copy(pool.workspace.programs / "mpi-ranks", user.folder)
    (user.folder / "tree.net").write_bytes(
        subprocess.check_output(f"{CHECKOUT}/{TREE}", shell=True)
    )
    script = f"""
        for node in $SOFTIB_NODES; do
            ssh -n $node 'ls /sys/class/infiniband; sudo ibnodes | wc -l'
            sudo ping -c 1 $node >/dev/null
        done
        mpirun -n {count} ./mpi-ranks point-to-point
        ssh -n node1 cat /sys/class/infiniband/hca1/ports/1/hw_counters/rcvd_bytes
        softib-on --kill node1
        until [ $(sudo saquery 2>/dev/null | grep -c NodeRecord) = 7 ]; do sleep 1; done
    """

    output = user.shell(script, f"--nodes={count}", "--separate", "--fabric=tree.net")

    *seen, passed, received = output.splitlines()
    assert seen == [line for host in range(count) for line in (f"hca{host}", "8")]
    assert f"passed on {count} ranks" in passed
    assert int(received) > 1 << 20


def test_a_cable_between_separate_hosts_keeps_its_settings(user):
    (user.folder / "pair.net").write_text(
        """Ca 2 "one"
        [1] "other"[1] # unplugged
        [2] "other"[2] # "other" lid 0 4xDDR rate=100mbit delay=2ms
        Ca 2 "other"
        [1] "one"[1] # unplugged
        [2] "one"[2] # "one" lid 0 4xDDR rate=100mbit delay=2ms
        """
    )
    script = """
        sudo ping -c 1 node1 >/dev/null
        for node in $SOFTIB_NODES; do
            ssh -n $node 'cd /sys/kernel/config/softib/hca?; sudo cat 1/plugged 2/rate 2/shape'
        done
    """

    output = user.shell(script, *SEPARATE, "--fabric=pair.net")

    assert output.splitlines() == ["0", "4xDDR", "rate=100mbit delay=2ms"] * 2


def test_a_kernel_client_loses_its_server(user):
    (example,) = (block for block in pages.blocks("ci.md", "sh") if "--kill" in block)
    (user.folder / "export-disk").write_text(
        """modprobe -a nvmet_rdma brd; mount -t configfs none /sys/kernel/config
        cd /sys/kernel/config/nvmet; mkdir subsystems/disk{,/namespaces/1} ports/1
        echo 1 >subsystems/disk/attr_allow_any_host
        (cd subsystems/disk/namespaces/1; echo /dev/ram0 >device_path; echo 1 >enable)
        cd ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 10.0.0.2 >addr_traddr
        echo 4420 >addr_trsvcid; ln -s ../../subsystems/disk subsystems"""
    )

    outcome = finish(user.start_program("bash", "-c", example))

    assert (outcome.returncode, "Reconnecting in" in outcome.stderr) == (0, True), outcome


def test_a_timeout_dumps_the_cpus_and_tasks(user):
    outcome = user.run("--timeout=30s", "--", "sleep", "9999")

    assert outcome.returncode == 124
    assert all(
        text in saved_log(user) for text in ("CPU#1", "NMI backtrace for cpu 1", "task:init")
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-- absent", 127, "absent: command not found"),
        ("--memory 1x -- true", 125, "like 512M or 4G"),
        ("--nodes 17 -- true", 125, "from 1 to 16"),
        ("--separate --fabric absent.net -- true", 125, "absent.net is no regular file"),
        ("--nodes 2 -- softib-on --kill node1", 125, "--kill needs softib-run --separate"),
        ("--nodes 2 --separate --inject rxe1 -- true", 125, "required"),
        ("--inject drop -- true", 1, "the rule never fired"),
        ("--ignore no_receive -- true", 125, "--ignore needs --check"),
        ("--check --ignore nonsense -- true", 125, "nonsense"),
        ("--fast --shake 1 -- true", 125, "--fast excludes"),
        ("--inject nonsense -- true", 125, "invalid value 'nonsense'"),
        ("--fabric /etc/passwd -- true", 125, "/etc/passwd, line"),
        ("--like e180 -- true", 125, "e180 is neither a file nor a built-in profile"),
        ("--like /dev/stdin -- true", 125, "/dev/stdin is no regular file"),
        ("--kernel /etc/passwd -- true", 125, "not the bzImage"),
        ("--capture /absent/file -- true", 125, "/absent/file"),
    ],
)
def test_a_mistake_is_named(user, arguments, status, message):
    outcome = user.run(*arguments.split())

    assert (outcome.returncode, message in outcome.stderr) == (status, True), outcome.stderr


def test_a_missing_qemu_is_named(user, programs):
    outcome = finish(user.start_program("env", f"PATH={programs}", "softib-run", "--", "true"))

    assert (outcome.returncode, "install qemu-system-x86" in outcome.stderr) == (125, True)


def test_a_missing_provider_is_named(user, programs):
    script = 'mount -t tmpfs none /etc/libibverbs.d; exec "$0" -- true'
    hiding = ["unshare", "--mount", "sh", "-ec", script]

    outcome = subprocess.run(
        [*hiding, programs / "softib-run"], cwd=user.folder, capture_output=True
    )

    assert (outcome.returncode, b"install ibverbs-providers" in outcome.stderr) == (0, True)


def test_runs_at_once_do_not_disturb_each_other(user):
    meet = "touch $0; until [ -e a -a -e b -a -e c ]; do sleep 1; done"
    script = f"echo $0 >/tmp/mine; {meet}; ({PERFTEST}) >/dev/null 2>&1 && cat /tmp/mine"

    runs = [user.start("--", "sh", "-c", script, name) for name in "abc"]

    assert [finish(run).stdout for run in runs] == ["a\n", "b\n", "c\n"]


def test_a_capture_shows_what_a_rule_has_done(user):
    rule = "rnr-nak --nth 2"
    script = "rping -s -C 3 & until rping -c -C 3 -a node0; do sleep 1; done; wait"

    outcome = user.run("--capture=trace.pcapng", f"--inject={rule}", "--", "sh", "-c", script)

    assert (outcome.returncode, "rnr-nak on rxe0 fired 1 time" in outcome.stderr) == (0, True)
    packets = subprocess.check_output(
        ["tshark", "-V", "-r", user.folder / "trace.pcapng"], text=True
    )
    assert "RNR Nak" in packets


def test_buffers_are_read_late_unless_the_run_is_fast(user):
    show = "cat /sys/module/softib/parameters/read_late"

    assert (user.shell(show), user.shell(show, "--fast")) == ("Y\n", "N\n")


def test_a_finding_fails_the_run(user):
    pingpong = "ibv_rc_pingpong -g 1 -n 1 -s 8"
    script = f"softib-on node1 {pingpong} -m 512 & until {pingpong} node1; do sleep 1; done"

    def run(*options):
        return user.run("--nodes=2", "--shake=5", *options, "--", "sh", "-c", f"{script}; wait")

    found, accepted = run("--check"), run("--check", "--ignore=mtus_differ,receives_overlap")

    assert (found.returncode, "[mtus_differ]" in found.stderr) == (1, True), found.stderr
    assert (accepted.returncode, "shaken with seed 5" in accepted.stderr) == (0, True), accepted


def test_only_net_reaches_a_server_of_the_host(user):
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        connect = f"bash -c 'exec 3<>/dev/tcp/10.0.2.2/{server.server_port}' && echo yes || echo no"
        try:
            assert user.shell(connect) == "no\n"
            on_both = f"{connect}; softib-on node1 {connect}"
            assert user.shell(on_both, "--net", "--nodes=2") == "yes\nyes\n"
            assert user.shell(on_both, "--net", *SEPARATE) == "yes\nyes\n"
        finally:
            server.shutdown()


def test_another_kernel(user, public):
    release = RELEASE_FILE.read_text().strip()
    modules = public / "lib/modules" / release
    shutil.copytree(f"/lib/modules/{release}", modules, symlinks=True)
    image = shutil.copy("/kernel/stock.image", public)
    options = [f"--kernel={image}", f"--modules={modules}"]
    assert "lacks these modules: softib" in user.run(*options, "--", "true").stderr
    shutil.copy(built_module("stock"), modules)
    subprocess.run(["depmod", "--basedir", public, release], check=True)

    output = user.shell(f"uname -r; {PERFTEST}", *options)

    assert (output.splitlines()[0], "BW average" in output) == (release, True)


@pytest.mark.parametrize("device", ["rxe", "hca"])
def test_mpi_crosses_the_devices_of_four_nodes(user, pool, device):
    shutil.copy(pool.workspace.programs / "mpi-ranks", user.folder)
    tree = subprocess.check_output(f"{CHECKOUT}/{TREE}", shell=True)
    (user.folder / "tree.net").write_bytes(tree)
    counter = "/sys/class/infiniband/*/ports/1/hw_counters/rcvd_bytes"
    script = (
        "mpirun -n 4 ./mpi-ranks point-to-point collectives;"
        " for node in $SOFTIB_NODES; do"
        f" ssh -o BatchMode=yes $node 'hostname; ibv_devices; cat {counter}'; done"
    )

    output = user.shell(script, "--nodes=4", *(["--fabric=tree.net"] if device == "hca" else []))

    crossed = re.findall(r"passed on 4 ranks: (\d+) bytes", output)
    seen = re.findall(r"^node(\d)\n.*\n.*\n +(\w+).*\n(\d+)$", output, re.MULTILINE)
    assert [(node, name) for node, name, _ in seen] == [(f"{n}", f"{device}{n}") for n in range(4)]
    assert len(crossed) == 2
    assert sum(int(received) for *_, received in seen) >= sum(map(int, crossed))


@pytest.mark.parametrize("options", [[], ["--fabric=tree.net"]], ids=["rxe", "hca"])
def test_each_node_has_the_profile(user, options):
    tree = subprocess.check_output(f"{CHECKOUT}/{TREE}", shell=True)
    (user.folder / "tree.net").write_bytes(tree)
    user.shell("ibv_devinfo -v >adapter.txt", "--like=strict")
    script = "for node in $SOFTIB_NODES; do softib-on $node ibv_devinfo -v; done"

    output = user.shell(script, "--nodes=2", "--like=adapter.txt", *options)

    assert re.findall(r"max_qp:\s+(\d+)", output) == ["4092"] * 2


def test_the_pytest_plugin(user):
    (example,) = pages.blocks("ci.md", "python")
    (user.folder / "test_example.py").write_text(
        f"""{example}
def test_a_capture(softib_capture, softib_device, softib_nodes):
    with softib_capture() as path:
        softib_nodes[0].run("rping -c -C 1 -a node1", check=False)
    assert (softib_device, path.stat().st_size > 500) == ("rxe0", True)
"""
    )
    command = ["python", "-m", "pytest", "-q"]

    assert "2 skipped" in finish(user.start_program(*command)).stdout
    outcome = finish(user.start_program(*command, "--softib", "--softib-options=--nodes 2"))

    assert (outcome.returncode, "2 passed" in outcome.stdout) == (0, True), outcome


def test_the_github_action(user, public):
    scratch = tempfile.mkdtemp(dir=public)
    os.chown(scratch, USER, USER)
    shutil.copy(launcher.wheel(), user.folder)
    user.environment |= {
        "PATH": "/usr/bin:/bin",
        "RUNNER_TEMP": scratch,
        "GITHUB_PATH": str(user.folder / "path"),
        "INPUT_WHEEL": "softib-*.whl",
        "INPUT_OPTIONS": "--nodes 2 --inject 'drop --nth 5'",
        "INPUT_RUN": "softib-on node1 hostname\nexit 3",
    }

    outcome = finish(user.start_program(CHECKOUT / "scripts/action/run"))

    assert (outcome.returncode, outcome.stdout) == (3, "node1\n"), outcome
    assert Path((user.folder / "path").read_text().strip(), "softib-run").exists()


@pytest.mark.parametrize(
    ("networks", "server"),
    [(["host", "host"], "node0"), (["rdma --ip 10.0.0.130", "rdma"], "10.0.0.130")],
    ids=["host", "macvlan"],
)
def test_two_podman_containers(user, networks, server):
    (recipe,) = (block for block in pages.blocks("containers.md", "sh") if "macvlan" in block)
    run = "podman run --rm --ulimit memlock=-1"
    root = "--volume /usr:/usr:ro --volume /etc:/etc:ro --rootfs /run/empty"
    one, other = (
        f"{run} --network {network} --device softib/rdma={name} {root}"
        for network, name in zip(networks, ("rxe0", "all"), strict=True)
    )
    script = f"""
        podman() {{
            command podman --storage-driver=vfs --root=/run/storage --cgroup-manager=cgroupfs "$@"
        }}
        mkdir /run/empty; ln -s usr/bin usr/lib usr/lib64 /run/empty
        softibctl cdi --output /var/run/cdi/softib.json
        {recipe.splitlines()[0]}
        {run} --network host {root} sh -c 'ls /dev/infiniband 2>/dev/null || echo no files'
        {one} sh -c 'rping -s -C 2; ib_write_bw -F -R -n 50 >/dev/null' &
        {other} sh -c 'until rping -c -v -C 2 -a {server}; do sleep 1; done
            until ib_write_bw -F -R -n 50 {server}; do sleep 1; done'
        wait $!
    """

    output = user.shell(script, "--root")

    assert output.count("ping data") == 2
    assert ("no files" in output, "BW average" in output) == (True, True)
