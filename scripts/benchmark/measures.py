# SPDX-License-Identifier: GPL-2.0
"""The ways to take figures on a network that is up."""

import json
import math
import re
import time
from collections.abc import Callable

from benchmark import build
from harness import failures, nvme, perftest_report, tools
from harness.guest import Guest, Process
from harness.topology import Pair

type Figures = dict[str, float]
type Measure = Callable[[Pair], Figures]

# No run takes a quarter of this on an idle machine.
TIMEOUT_SECONDS = 100

BANDWIDTH = "BW average[MiB/sec]"
LARGE_WRITES = "ib_write_bw -s 65536"
# Three seconds are measured, after one to warm up.
TIMED = "-D 5 -f 1"
# For runs that are slow to get going, or that must overlap.
LONG_TIMED = "-D 8 -f 2"

TRACING = "/sys/kernel/tracing"
DEFERRED_WORK = "timer_expire_entry hrtimer_expire_entry tasklet_entry workqueue_execute_start"
IDLE_SECONDS = 2
TCP_PORT = 5001


class NoFigureError(Exception):
    """A program has ended well, but has measured nothing."""


class NoClockError(NoFigureError):
    """A busy host has upset perftest's estimate of the clock, which says nothing of the driver."""


def _perftest_figures(exchange: tools.Exchange) -> Figures:
    output = exchange.wait(TIMEOUT_SECONDS)
    table = perftest_report.parse(output)
    if not table:
        raise NoFigureError("perftest printed no figures")
    (figures,) = table
    # It prints 0 or inf when nothing completes, or when its estimate of the clock is poor.
    for column in BANDWIDTH, "t_typical[usec]":
        if column in figures and not 0 < figures[column] < math.inf:
            error = NoClockError if "Correlation coefficient" in output else NoFigureError
            raise error(f"perftest printed {figures[column]} as {column}")
    return figures


def perftest(command: str) -> Measure:
    """The figures are the columns of its table."""
    return lambda pair: _perftest_figures(tools.perftest(*pair.ends, command))


def many_qps(pair: Pair) -> Figures:
    one = perftest(f"{LARGE_WRITES} {TIMED}")(pair)[BANDWIDTH]
    many = perftest(f"{LARGE_WRITES} -q 1000 -t 2 {LONG_TIMED}")(pair)[BANDWIDTH]
    return {"one": one, "many": many, "percent": 100 * many / one}


def checked(pair: Pair) -> Figures:
    measure = perftest(f"{LARGE_WRITES} {TIMED}")
    plain = measure(pair)[BANDWIDTH]
    with failures.checking_all(pair.left.guest):
        return {"percent": 100 * measure(pair)[BANDWIDTH] / plain}


def _pinned_bandwidth(*pairs: Pair) -> float:
    """The sum over the pairs, each with a CPU for both of its ends. The clients start together."""
    servers, clients = [], []
    for cpu, pair in enumerate(pairs):
        port = tools.PERFTEST_PORT + cpu
        client, server = (
            f"taskset -c {cpu} {LARGE_WRITES} {LONG_TIMED} -F -p {port}"
            f" -d {end.link} {end.gid_option('-x')}"
            for end in pair.ends
        )
        servers.append(pair.right.start(server))
        pair.right.wait_for_tcp_listener(servers[-1], port)
        clients.append(f"{client} {pair.right.ipv4}")
    exchanges = list(map(tools.Exchange, map(pairs[0].left.start, clients), servers))
    return sum(_perftest_figures(exchange)[BANDWIDTH] for exchange in exchanges)


def pinned_gain(first: Pair, second: Pair) -> Figures:
    one, two = _pinned_bandwidth(first), _pinned_bandwidth(first, second)
    return {"one": one, "two": two, "gain": two / one}


def pinned_pairs(pair: Pair) -> Figures:
    return pinned_gain(pair, pair)


def _start_program(pair: Pair, command: str) -> Process:
    a, b = (end.host_option() for end in pair.ends)
    return pair.left.guest.start(f"bench-{command} a={a} b={b}")


def _program_figures(output: str) -> Figures:
    return {name: float(value) for name, value in re.findall(r"^(\w+)=(\S+)$", output, re.M)}


def program(command: str, timeout: float = TIMEOUT_SECONDS) -> Measure:
    """`command` is a program of programs/, its case and its options."""
    return lambda pair: _program_figures(_start_program(pair, command).wait(timeout).output)


def tcp(pair: Pair) -> Figures:
    receiver = pair.right.start(f"bench-sockets tcp_receiver port={TCP_PORT}")
    pair.right.wait_for_tcp_listener(receiver, TCP_PORT)
    sender = pair.left.start(f"bench-sockets tcp_sender port={TCP_PORT} to={pair.right.ipv4}")
    figures = _program_figures(receiver.wait(TIMEOUT_SECONDS).output)
    sender.wait(TIMEOUT_SECONDS, check=False)
    return figures


def _callbacks_a_second(guest: Guest, module: str) -> float:
    """How often the module's timers, tasklets and work items run."""
    guest.run(f"mountpoint -q {TRACING} || mount -t tracefs tracefs {TRACING}")
    guest.write(f"{TRACING}/trace", "")
    guest.write(f"{TRACING}/set_event", DEFERRED_WORK)
    time.sleep(IDLE_SECONDS)
    guest.write(f"{TRACING}/set_event", "")
    return guest.read(f"{TRACING}/trace").count(f"[{module}]") / IDLE_SECONDS


def idle_qps(pair: Pair) -> Figures:
    holder = _start_program(pair, "objects idle_qps")
    holder.wait_for_output("\nkib=", TIMEOUT_SECONDS)
    callbacks = _callbacks_a_second(pair.left.guest, pair.left.driver.module)
    holder.kill()
    holder.wait(check=False)
    return _program_figures(holder.output) | {"callbacks": callbacks}


def _fio(guest: Guest, disk: str, job: str) -> dict[str, Figures]:
    guest.run(
        f"fio --name=bench --filename={disk} --output=/tmp/fio.json --output-format=json --thread"
        f" --direct=1 --ioengine=libaio --iodepth=16 --time_based --ramp_time=1 --runtime=3 {job}",
        timeout=TIMEOUT_SECONDS,
    )
    (report,) = json.loads(guest.read("/tmp/fio.json"))["jobs"]
    return dict(report)


def nvme_disk(pair: Pair, transport: str = "rdma") -> Figures:
    end = pair.left
    with nvme.ram_disk_target(end, transport) as target, nvme.connected_disk(end, target) as disk:
        # Writes go first: a RAM disk copies nothing to read a page that was never written.
        writes = _fio(end.guest, disk, "--rw=write --bs=128k")["write"]
        reads = _fio(end.guest, disk, "--rw=randread --bs=4k")["read"]
    return {"bandwidth": writes["bw_bytes"] / 2**20, "iops": reads["iops"]}


def copy_and_crc(pair: Pair) -> Figures:
    guest, folder = pair.left.guest, "/sys/module/bench_limits/parameters"
    guest.run(f"insmod {build.limits_module(guest.workspace)}")
    figures = {name: float(guest.read(f"{folder}/{name}")) for name in guest.list_folder(folder)}
    guest.run("rmmod bench_limits")
    return figures
