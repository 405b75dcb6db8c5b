# SPDX-License-Identifier: GPL-2.0
"""What comes and goes. Each function is one turn, which leaves things as it found them."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from harness.cases import Case
from harness.configfs import FABRIC
from harness.endpoint import Endpoint
from harness.fabric import FabricPair
from harness.guest import CommandError, Guest, Process
from harness.topology import Pair, veth_command
from soaking.schedule import Turn, Wait, pause

CHURN = Case("churn", "rounds")
ENDLESS = 1 << 30
# As in programs/lib/check.h. A wrong byte and a hang have other statuses.
FAILED_CHECK = 1

# What a busy CPU leaves to its parked ksoftirqd, until another CPU takes over its queues.
STRANDED_SOFTIRQ = "^NOHZ tick-stop error: local softirq work is pending"

# RC hides all of these.
PROBES = [
    "capture {link} -w /dev/null",
    "inject --allow-unfired {link} drop --opcode send --every 3 --count 2",
    "inject --allow-unfired {link} corrupt --every 40 --count 2",
    "inject --allow-unfired {link} duplicate --every 7",
    "inject --allow-unfired {link} reorder --every 11",
    "inject --allow-unfired {link} delay --time 2ms --every 13",
]
SWITCH_PORTS = ["leaf0/1", "leaf1/3", "leaf1/4"]
SHAPES = ["", "rate=200mbit", "delay=2ms", "rate=1gbit delay=300us"]

# The cable between spine1 and leaf1 is a tunnel through the loopback.
TUNNEL_ENDS = {
    "spine1/2": "to=127.0.0.1:14792 port=14791 token=soak-test",
    "leaf1/4": "to=127.0.0.1:14791 port=14792 token=soak-test",
}


@dataclass(frozen=True)
class World:
    """What stays: two RoCE links, and a fat tree with a third HCA that does not."""

    roce: Pair
    native: FabricPair
    cpus: int

    @property
    def guest(self) -> Guest:
        return self.roce.left.guest


def _success(process: Process) -> Turn:
    yield Wait(f"`{process.description}`", process.poll)
    process.wait()


def _run(world: World, command: str) -> Turn:
    yield from _success(world.guest.start(command))


def _output(process: Process, text: str) -> Turn:
    yield Wait(f"`{process.description}`", lambda: process.poll() or text in process.output)
    process.require_running()


def _start_traffic(pair: Pair, random: Random, rounds: int = ENDLESS) -> Process:
    return CHURN.start_between(
        pair, random.choice([4, 6]), seed=random.getrandbits(32), rounds=rounds
    )


def _cut_short(traffic: Process, status: int) -> Turn:
    yield Wait(f"`{traffic.description}` to end", traffic.poll)
    if (result := traffic.wait(check=False)).status != status:
        raise CommandError(f"`{traffic.description}` ended with {result.status}:\n{result.output}")


def _remove_under_traffic(world: World, random: Random, pairs: list[Pair], removal: str) -> Turn:
    programs = [_start_traffic(pair, random) for pair in pairs]
    for traffic in programs:
        yield from _output(traffic, "flowing")
    yield from pause(random.uniform(0, 2))
    for traffic in programs:
        traffic.require_running()
    yield from _run(world, removal)
    for traffic in programs:
        yield from _cut_short(traffic, FAILED_CHECK)


def _traffic(pair: Pair, random: Random) -> Turn:
    """One program finishes, and another is killed."""
    yield from _success(_start_traffic(pair, random, rounds=random.randint(2, 5)))
    traffic = _start_traffic(pair, random)
    yield from _output(traffic, "flowing")
    yield from pause(random.uniform(0, 1))
    traffic.kill()
    yield from _cut_short(traffic, -signal.SIGKILL)


def roce_traffic(world: World, random: Random) -> Turn:
    left, right = world.roce.ends
    return _traffic(Pair(left, random.choice([right, right, left])), random)


def native_traffic(world: World, random: Random) -> Turn:
    return _traffic(world.native, random)


def _link_deletion(link: str) -> str:
    # `rdma` can overlook a device while another one leaves.
    return f"while [ -e /sys/class/infiniband/{link} ]; do rdma link delete {link} || :; done"


def roce_links(world: World, random: Random) -> Turn:
    """Two namespaces with a link each, which lose a link, their netdevs or a namespace."""
    ends = [
        Endpoint(
            world.roce.left.driver,
            f"brief{n}",
            f"brief{n}",
            f"brief{n}",
            f"10.1.0.{n}",
            f"fd01::{n}",
        )
        for n in (1, 2)
    ]
    commands = [f"ip netns add {end.netns}" for end in ends]
    commands.append(veth_command(ends[0], ends[1]))
    for end in ends:
        commands += [
            f"echo '{end.ip_batch()}' | ip -netns {end.netns} -batch -",
            f"ip netns exec {end.netns} {end.add_link_command}",
        ]
    commands.append(f"ip netns exec brief1 sh -ec '{greeting(ends[1])}'")
    yield from _run(world, "\n".join(commands))

    name = random.choice(ends).link
    removals = [
        _link_deletion(name),
        f"ip -netns {name} link delete {name}",
        f"ip netns delete {name}",
    ]
    # From outside the namespaces, which a program inside would keep alive.
    pair = Pair(*(replace(end, netns=None) for end in ends))
    yield from _remove_under_traffic(world, random, [pair], random.choice(removals))
    yield from _run(world, "for path in /run/netns/brief*; do ip netns delete ${path##*/}; done")
    yield Wait("the links to go", lambda: not any(end.has_link for end in ends))


def greeting(peer: Endpoint) -> str:
    """Finds a neighbour beforehand, since ib_core allows only a second for that."""
    return f"ping -q -c 1 -w 100 {peer.ipv4}; ping -q -c 1 -w 100 {peer.ipv6}"


def native_hca(world: World, random: Random) -> Turn:
    hca, enable = world.native.fabric.hca(2), f"{FABRIC}/hca2/enable"
    yield Wait("hca2 to be active", lambda: hca.port_state == "ACTIVE")
    removal = random.choice([_link_deletion(hca.link), f"echo 0 > {enable}"])
    yield from _remove_under_traffic(world, random, [Pair(world.native.right, hca)], removal)
    yield from _run(world, f"echo 1 > {enable}")


def cables(world: World, random: Random) -> Turn:
    """Either spine is enough."""
    spine, port = f"spine{random.randrange(2)}", random.randint(1, 2)
    pull = [f"softibctl fabric {verb} {spine}/{port}" for verb in ("unplug", "plug")]
    switch_off = [f"echo {value} > {FABRIC}/{spine}/enable" for value in (0, 1)]
    end, words = random.choice(list(TUNNEL_ENDS.items()))
    cut_tunnel = [f"echo {text} > {FABRIC}/{end}/tunnel" for text in ("", words)]
    for command in random.choice([pull, pull, switch_off, cut_tunnel]):
        yield from _run(world, command)
        yield from pause(random.uniform(0, 6))


def shapes(world: World, random: Random) -> Turn:
    """The shapes stay, so that the others act on timed cables too."""
    port = random.choice(["hca0/1", "hca1/1", "hca2/1", "spine0/1", "spine0/2", "spine1/1"])
    command = f"mkdir -p {FABRIC}/{port}; echo {random.choice(SHAPES)} > {FABRIC}/{port}/shape"
    yield from _run(world, command)
    yield from pause(random.uniform(0, 2))


def providers(world: World, random: Random) -> Turn:
    devices = [end.link for end in (*world.roce.ends, *world.native.ends)]
    link = random.choice([*devices, *SWITCH_PORTS])
    provider = world.guest.start(f"softibctl {random.choice(PROBES).format(link=link)}")
    yield from _output(provider, f"on {link}")
    yield from pause(random.uniform(0, 3))
    provider.kill()
    yield from _cut_short(provider, -signal.SIGKILL)
    yield from pause(random.uniform(0, 3))


def _hotplug(world: World, command: str) -> Turn:
    process = world.guest.start(command)

    def is_over() -> object:
        # This lasts until the next look at the log. At any other time it may be the driver's fault.
        world.guest.allow_complaint(STRANDED_SOFTIRQ)
        return process.poll()

    if not is_over():
        yield Wait(f"`{command}`", is_over)
    process.wait()


def cpus(world: World, random: Random) -> Turn:
    online = f"/sys/devices/system/cpu/cpu{random.randrange(1, world.cpus)}/online"
    for value, longest in (0, 2), (1, 10):
        yield from _hotplug(world, f"echo {value} > {online}")
        yield from pause(random.uniform(0, longest))


def unloading(world: World, random: Random) -> Turn:
    """The exception, which leaves nothing. The fabric's folders would hold the module."""
    removal = "softibctl fabric clear; rmmod softib"
    return _remove_under_traffic(world, random, [world.roce, world.native], removal)


ALL: list[Callable[[World, Random], Turn]] = [
    roce_traffic,
    native_traffic,
    roce_links,
    native_hca,
    cables,
    shapes,
    providers,
    cpus,
]
