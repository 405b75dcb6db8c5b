// SPDX-License-Identifier: GPL-2.0

//! Whether the lanes of timed cables wait for each other in a circle.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use serde::Serialize;
use softibctl::topology::PortName;

use super::{Check, Finding};
use crate::control::{CabledPort, Control, Lane, PortId};

pub const CHECK: Check = Check("credits");
/// One cure serves all loops, so more would only bury the other findings.
const MAX_LOOPS: usize = 4;
const CURE: &str = "route without loops: stop OpenSM, so that the embedded manager routes, or start it with \"-R updn\", or with \"-R lash --qos\" if programs use the SL of their path record";

#[derive(Serialize)]
pub struct CreditLoop {
    deadlocked: bool,
    /// Each waits for the next, and the last for the first.
    links: Vec<Link>,
}

#[derive(Serialize)]
struct Link {
    from: PortName,
    to: Option<PortName>,
    vl: u8,
}

/// For each lane, the lanes to which its packets have gone on.
struct Graph(BTreeMap<Lane, Vec<Lane>>);

/// There are none without a timed cable.
pub fn findings() -> Result<Vec<Finding>> {
    let Some(control) = Control::open()? else {
        return Ok(Vec::new());
    };
    let ports = control.cabled_ports()?;
    if ports.iter().all(|port| port.shape.is_plain()) {
        return Ok(Vec::new());
    }
    let ports: HashMap<PortId, &CabledPort> = ports.iter().map(|port| (port.id, port)).collect();
    let mut dependencies = control.dependencies()?;
    dependencies
        .retain(|(from, to)| ports.contains_key(&from.port) && ports.contains_key(&to.port));

    let is_stalled = |lane: &Lane| ports[&lane.port].stalled_vls.contains(&lane.vl);
    let describe = |lanes: Vec<Lane>| {
        let link = |lane: &Lane| Link {
            from: ports[&lane.port].name.clone(),
            to: ports[&lane.port].peer.clone(),
            vl: lane.vl,
        };
        finding(CreditLoop {
            deadlocked: lanes.iter().all(is_stalled),
            links: lanes.iter().map(link).collect(),
        })
    };
    let loops = Graph::new(&dependencies).loops(is_stalled);
    Ok(match loops.is_empty() {
        true => {
            vec![CHECK.ok("the traffic since the routes last changed has formed no credit loop")]
        }
        false => loops.into_iter().map(describe).collect(),
    })
}

fn finding(found: CreditLoop) -> Finding {
    let name = |Link { from, to, vl }: &Link| match to {
        Some(to) => format!("{from} > {to} on VL {vl}"),
        None => format!("{from} on VL {vl}"),
    };
    let links = Vec::from_iter(found.links.iter().map(name)).join(", ");
    let finding = match found.deadlocked {
        true => CHECK.problem(format!("a credit loop is deadlocked now: {links}"), CURE),
        false => CHECK.warning(
            format!("a credit loop can deadlock, though it is not stuck now: {links}"),
            CURE,
        ),
    };
    Finding {
        credit_loop: Some(found),
        ..finding
    }
}

impl Graph {
    fn new(dependencies: &[(Lane, Lane)]) -> Self {
        let mut onward = BTreeMap::<_, Vec<_>>::new();
        for &(from, to) in dependencies {
            onward.entry(from).or_default().push(to);
        }
        Self(onward)
    }

    /// Returns some cycles that share no lane. Those in which every lane is stalled come first.
    fn loops(mut self, is_stalled: impl Fn(&Lane) -> bool) -> Vec<Vec<Lane>> {
        let next = || {
            let cycle = self.cycle(&is_stalled).or_else(|| self.cycle(|_| true))?;
            for lane in &cycle {
                self.0.remove(lane);
            }
            Some(cycle)
        };
        std::iter::from_fn(next).take(MAX_LOOPS).collect()
    }

    /// Searches depth first among the lanes that `admits` accepts, without recursion, since a path can
    /// be as long as the fabric is large.
    fn cycle(&self, admits: impl Fn(&Lane) -> bool) -> Option<Vec<Lane>> {
        let onward = |lane| {
            self.0
                .get(&lane)
                .into_iter()
                .flatten()
                .filter(|&lane| admits(lane))
        };
        let (mut seen, mut on_path) = (BTreeSet::new(), BTreeSet::new());
        for &start in self.0.keys().filter(|&lane| admits(lane)) {
            if !seen.insert(start) {
                continue;
            }
            let mut path = vec![(start, onward(start))];
            on_path.insert(start);
            while let Some((lane, rest)) = path.last_mut() {
                match rest.next() {
                    None => {
                        on_path.remove(lane);
                        path.pop();
                    }
                    Some(next) if on_path.contains(next) => {
                        let lanes = path.iter().map(|&(lane, _)| lane);
                        return Some(lanes.skip_while(|lane| lane != next).collect());
                    }
                    Some(&next) if seen.insert(next) => {
                        on_path.insert(next);
                        path.push((next, onward(next)));
                    }
                    Some(_) => {}
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tens of a number are the node, and its last digit is the VL.
    fn loops(pairs: &[(u32, u32)], stalled: &[u32]) -> Vec<Vec<u32>> {
        let lane = |number: u32| Lane {
            port: (number / 10, 1),
            vl: (number % 10) as u8,
        };
        let number = |lane: &Lane| lane.port.0 * 10 + u32::from(lane.vl);
        let pairs: Vec<_> = pairs
            .iter()
            .map(|&(from, to)| (lane(from), lane(to)))
            .collect();
        let found = Graph::new(&pairs).loops(|lane| stalled.contains(&number(lane)));
        found
            .iter()
            .map(|cycle| cycle.iter().map(number).collect())
            .collect()
    }

    #[test]
    fn paths_that_meet_again_or_change_lanes_are_no_loop() {
        assert!(loops(&[(10, 20), (10, 30), (20, 40), (30, 40), (40, 50)], &[]).is_empty());
        assert!(loops(&[(10, 20), (20, 30), (30, 11), (11, 21)], &[]).is_empty());
    }

    #[test]
    fn a_loop_is_named_without_the_lanes_that_feed_it() {
        let pairs = [
            (10, 20),
            (20, 30),
            (30, 50),
            (30, 40),
            (40, 20),
            (61, 71),
            (71, 61),
        ];
        assert_eq!(loops(&pairs, &[]), [vec![20, 30, 40], vec![61, 71]]);
    }

    #[test]
    fn of_two_loops_through_one_lane_the_stalled_one_is_named() {
        let pairs = [(10, 20), (20, 10), (20, 30), (30, 20)];
        assert_eq!(loops(&pairs, &[]), [[10, 20]]);
        assert_eq!(loops(&pairs, &[20, 30]), [[20, 30]]);
    }

    #[test]
    fn a_long_ring_needs_no_stack() {
        let pairs: Vec<_> = (0..30_000)
            .map(|node| (node * 10, (node + 1) % 30_000 * 10))
            .collect();
        assert_eq!(loops(&pairs, &[])[0].len(), 30_000);
    }
}
