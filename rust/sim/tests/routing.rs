// SPDX-License-Identifier: GPL-2.0

//! The embedded manager's routes: free of credit loops everywhere, and ideal in a fat tree.

use std::collections::BTreeMap;

use rand::{seq::SliceRandom, Rng};
use softib::proto::fabric::{Kind, NodeId, PortId};
use softib_sim::{
    add_stub, deadlocked_ports, for_each_seed,
    routes::{assert_fresh_routes, distances, follow, lid, linear_table},
    Managed, Random,
};

use crate::membership::{group, join};

/// The links between switches, which are numbered from zero.
type Links = Vec<(usize, usize)>;

struct Cluster {
    net: Managed,
    switches: Vec<NodeId>,
    hosts: Vec<PortId>,
}

impl Cluster {
    /// With an HCA on each switch in `homes`. The first of them has the manager.
    fn new(links: &[(usize, usize)], homes: impl IntoIterator<Item = usize>) -> Self {
        let mut net = Managed::default();
        let count = links.iter().map(|&(a, b)| a.max(b) + 1).max().unwrap();
        let switches = (0..count).map(|_| net.add(Kind::Switch, 40)).collect();
        let mut cluster = Self {
            net,
            switches,
            hosts: Vec::new(),
        };
        for &(one, other) in links {
            let ends = [one, other].map(|switch| cluster.free_port(switch));
            cluster.net.connect(ends[0], ends[1]);
        }
        for home in homes {
            let port = cluster.free_port(home);
            cluster.hosts.push(cluster.net.add_host(port));
        }
        cluster.net.settle();
        cluster
    }

    fn free_port(&self, switch: usize) -> PortId {
        let mut ports = (1..).map(|number| self.switches[switch].port(number));
        ports
            .find(|&it| self.net.port(it).peer().is_none())
            .unwrap()
    }

    /// Requires the routes among `hosts` to be shortest, and returns how many leave by each port.
    fn loads(&mut self, hosts: &[PortId]) -> BTreeMap<PortId, usize> {
        let switches = self.switches.iter();
        let tables = switches
            .map(|&it| (it, linear_table(&mut self.net, it)))
            .collect();
        let mut loads = BTreeMap::new();
        for &to in hosts {
            let shortest = distances(&self.net, to);
            for from in hosts.iter().filter(|&&from| from != to) {
                let first = self.net.port(*from).peer().unwrap().node;
                let exits = follow(&self.net, &tables, first, lid(&self.net, to));
                assert_eq!(exits.len() + 1, shortest[from].into());
                for exit in exits {
                    *loads.entry(exit).or_default() += 1;
                }
            }
        }
        loads
    }

    /// The least and the greatest of the `loads` from the switches `from` to the switches `to`.
    fn extremes(
        &self,
        loads: &BTreeMap<PortId, usize>,
        from: &[NodeId],
        to: &[NodeId],
    ) -> [usize; 2] {
        let ports = from.iter().flat_map(|id| (1..=40).map(|it| id.port(it)));
        let is_between = |port: &PortId| {
            let peer = self.net.port(*port).peer();
            peer.is_some_and(|peer| to.contains(&peer.node))
        };
        let loads = ports
            .filter(is_between)
            .map(|port| loads.get(&port).copied().unwrap_or(0));
        [loads.clone().min().unwrap(), loads.max().unwrap()]
    }
}

fn ring(size: usize) -> Links {
    (0..size).map(|it| (it, (it + 1) % size)).collect()
}

fn torus(width: usize, height: usize) -> Links {
    let at = |x: usize, y: usize| x % width + y % height * width;
    let places = (0..width).flat_map(|x| (0..height).map(move |y| (x, y)));
    places
        .flat_map(|(x, y)| [(at(x, y), at(x + 1, y)), (at(x, y), at(x, y + 1))])
        .collect()
}

/// Each group is a full mesh, and has one link to every other group.
fn dragonfly(size: usize) -> Links {
    let pairs = |count| (0..count).flat_map(|b| (0..b).map(move |a| (a, b)));
    let local = (0..=size)
        .flat_map(|group| pairs(size).map(move |(a, b)| (group * size + a, group * size + b)));
    let global = pairs(size + 1).map(|(a, b)| (a * size + b - 1, b * size + a));
    local.chain(global).collect()
}

/// The leaves come first.
fn two_levels(leaves: usize, spines: usize) -> Links {
    (0..leaves)
        .flat_map(|leaf| (0..spines).map(move |spine| (leaf, leaves + spine)))
        .collect()
}

/// The leaves come first, then as many middle switches, and then the cores.
fn three_levels(pods: usize, width: usize) -> Links {
    let leaves = pods * width;
    let places = (0..leaves).flat_map(|it| (0..width).map(move |up| (it, up)));
    places
        .flat_map(|(it, up)| {
            let middle = leaves + it / width * width + up;
            let core = 2 * leaves + it % width * width + up;
            [(it, middle), (leaves + it, core)]
        })
        .collect()
}

/// A random tree with further links, of which some are parallel.
fn tangle(random: &mut Random) -> Links {
    let size = random.gen_range(3..24);
    let mut links: Links = (1..size).map(|it| (random.gen_range(0..it), it)).collect();
    for _ in 0..random.gen_range(0..2 * size) {
        let one = random.gen_range(0..size);
        links.push((one, (one + random.gen_range(1..size)) % size));
    }
    links
}

#[test]
fn no_topology_has_a_credit_loop() {
    for_each_seed(120, |mut random| {
        let [a, b] = [(); 2].map(|()| random.gen_range(2..6));
        let mut links = match random.gen_range(0..8) {
            0 => ring(a * b),
            1 => torus(a, b),
            2 => dragonfly(a),
            3 => two_levels(a, b),
            4 => three_levels(a, b.min(3)),
            _ => tangle(&mut random),
        };
        links.shuffle(&mut random);
        let homes: Vec<_> = (0..12)
            .map(|_| links.choose(&mut random).unwrap().0)
            .collect();
        let Cluster {
            mut net, mut hosts, ..
        } = Cluster::new(&links, homes);
        for number in 0..4 {
            hosts.shuffle(&mut random);
            for &host in &hosts[..12 >> number] {
                join(&mut net, host, group(number));
            }
        }
        assert_fresh_routes(&mut net);
    });
}

#[test]
fn minimum_hop_routes_on_a_ring_have_a_credit_loop() {
    let Cluster {
        mut net,
        switches,
        hosts,
    } = Cluster::new(&ring(5), 0..5);
    let part: Vec<_> = distances(&net, hosts[0]).into_keys().collect();
    assert_eq!(deadlocked_ports(&mut net, &part), []);

    for (home, &host) in hosts.iter().enumerate() {
        for (from, via) in [(home + 2, home + 1), (home + 3, home + 4)] {
            let mut exits = (1..=2).map(|number| switches[from % 5].port(number));
            let exit = exits.find(|&it| net.port(it).peer().unwrap().node == switches[via % 5]);
            let lid = lid(&net, host);
            net.add_route(exit.unwrap(), lid);
        }
    }
    assert_eq!(deadlocked_ports(&mut net, &part).len(), 10);
}

#[test]
fn the_longest_ring_is_routed() {
    let mut cluster = Cluster::new(&ring(123), [0, 61, 62]);
    assert_fresh_routes(&mut cluster.net);
}

#[test]
fn a_fat_tree_of_two_levels_is_used_evenly_wherever_the_manager_is() {
    for manager in [0, 5, 6] {
        let homes = (0..24).map(|it| it / 4);
        let mut cluster = Cluster::new(&two_levels(6, 4), [manager].into_iter().chain(homes));
        let loads = cluster.loads(&cluster.hosts.clone()[1..]);
        let (leaves, spines) = cluster.switches.split_at(6);
        for (from, to) in [(leaves, spines), (spines, leaves)] {
            let [least, most] = cluster.extremes(&loads, from, to);
            // The manager's HCA is one too many, and may shift the routes of a whole leaf.
            assert!(least >= 16 && most <= 24, "{manager}: {least} to {most}");
        }
    }
}

#[test]
fn a_fat_tree_of_three_levels_is_used_evenly() {
    let mut cluster = Cluster::new(&three_levels(4, 3), (0..36).map(|it| it / 3));
    let loads = cluster.loads(&cluster.hosts.clone());
    let [leaves, middle, cores] = [0..12, 12..24, 24..33].map(|it| &cluster.switches[it]);
    for (from, to, load) in [
        (leaves, middle, 33),
        (middle, cores, 27),
        (cores, middle, 27),
        (middle, leaves, 33),
    ] {
        assert_eq!(cluster.extremes(&loads, from, to), [load; 2]);
    }
}

#[test]
fn a_spine_that_has_lost_one_leaf_still_serves_the_others() {
    let mut cluster = Cluster::new(&two_levels(3, 2), 0..3);
    for leaf in 0..3 {
        let port = cluster.free_port(leaf);
        add_stub(&mut cluster.net, port);
    }
    cluster.net.plug(cluster.switches[0].port(2), false);
    cluster.net.settle();

    for leaf in &cluster.switches[1..3] {
        let table = linear_table(&mut cluster.net, *leaf);
        let other = cluster.switches[1..3]
            .iter()
            .find(|it| *it != leaf)
            .unwrap();
        let adapters = [3, 4].map(|number| cluster.net.port(other.port(number)).peer().unwrap());
        assert!(adapters
            .iter()
            .any(|&it| table[&lid(&cluster.net, it)] == 2));
    }
}
