// SPDX-License-Identifier: GPL-2.0

//! The transport over the fabric, with the embedded SM.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softib::proto::{
    counter::Counter,
    time::Instant,
    transport::{Mtu, WcStatus},
    wire::subnet::port_info::NEIGHBOUR_MTU,
};
use softib_sim::{for_each_seed, Random, Scenario, Settings, Simulation, Switched, SECOND};

use crate::pair::{buffer, post, statuses, write};

fn through(fabric: Switched, settings: Settings, random: Random) -> Scenario {
    let mut scenario = Scenario::new(settings, random);
    scenario.simulation.network.fabric = Some(fabric);
    scenario
}

#[test]
fn a_settled_fabric_loses_nothing() {
    for_each_seed(20, |mut random| {
        let mut settings = Settings::random(&mut random);
        settings.attributes.retry_count = 0;
        let mut scenario = through(Switched::new(0.0), settings, random);
        scenario.run();
        scenario.assert_exact();

        let simulation = scenario.simulation;
        let sent = simulation
            .ends
            .map(|end| end.host.counted(Counter::SentPackets));
        assert_eq!(simulation.network.fabric.unwrap().sent, sent);
    });
}

#[test]
fn a_congested_fabric_loses_nothing() {
    for_each_seed(10, |mut random| {
        let mut settings = Settings::random(&mut random);
        (settings.attributes.retry_count, settings.attributes.timeout) = (0, 16);
        let mut scenario = through(Switched::congested(&mut random), settings, random);
        scenario.run();
        scenario.assert_exact();
    });
}

#[test]
fn work_stays_exact_while_cables_are_pulled_and_the_sm_reroutes() {
    let dropped = AtomicU64::new(0);
    for_each_seed(40, |mut random| {
        let mut scenario = through(Switched::new(0.005), Settings::random(&mut random), random);
        scenario.run();
        scenario.assert_exact();
        dropped.fetch_add(scenario.simulation.network.fabric.unwrap().dropped, Relaxed);
    });
    assert_ne!(dropped.into_inner(), 0);
}

#[test]
fn a_link_below_the_path_mtu_uses_up_the_retries() {
    for_each_seed(5, |random| {
        let mut fabric = Switched::new(0.0);
        for uplink in [3, 4].map(|number| fabric.tree.leaves[0].port(number)) {
            let status = fabric
                .tree
                .net
                .control(uplink, |info| NEIGHBOUR_MTU.set(info, 1));
            assert_eq!(status, 0);
        }
        let mut settings = Settings::default();
        settings.attributes.mtu = Mtu::MAX;
        let mut simulation = Simulation::new(&settings, random);
        simulation.network.fabric = Some(fabric);
        let [a, b] = &mut simulation.ends;
        for (id, len) in [(1, 256), (2, 4096)] {
            let write = write(buffer(b, len));
            post(a, id, write, len);
        }
        while simulation.step(Instant(10 * SECOND)) {}
        assert_eq!(
            statuses(&simulation.ends[0].host.sent),
            [(1, WcStatus::Success), (2, WcStatus::RetryExceeded)]
        );
    });
}
