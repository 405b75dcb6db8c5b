// SPDX-License-Identifier: GPL-2.0

//! What must hold for any workload on any network. The monitor checks the window throughout.

use rand::{Rng, SeedableRng};
use softib::proto::{
    counter::Counter,
    time::Instant,
    transport::{QpState, WcStatus, BASE_WINDOW},
};
use softib_sim::{for_each_seed, Random, Scenario, Settings, Weather, SECOND};

fn stormy(mut random: Random) -> Scenario {
    let mut scenario = Scenario::new(Settings::random(&mut random), random);
    let simulation = &mut scenario.simulation;
    simulation.network.weather = Weather::random(&mut simulation.random);
    simulation.network.heals_at = Instant(simulation.random.gen_range(0..5 * SECOND));
    scenario
}

fn counted(scenario: &Scenario, counter: Counter) -> u64 {
    let ends = scenario.simulation.ends.iter();
    ends.map(|end| end.host.counted(counter)).sum()
}

#[test]
fn work_stays_exact_on_a_bad_network_and_finishes_once_it_heals() {
    for_each_seed(600, |random| {
        let mut scenario = stormy(random);
        scenario.run();
        scenario.assert_exact();
    });
}

/// A timer would repair a lost wakeup or a missing ACK request, and so hide it from other tests.
#[test]
fn a_perfect_network_needs_no_retry() {
    for_each_seed(200, |mut random| {
        let mut settings = Settings::random(&mut random);
        settings.attributes.retry_count = 0;
        let mut scenario = Scenario::new(settings, random);
        scenario.run();
        scenario.assert_exact();
        assert_eq!(counted(&scenario, Counter::DuplicateRequests), 0);
    });
}

#[test]
fn a_dead_network_fails_one_request_after_its_retries_and_flushes_the_rest() {
    for_each_seed(200, |mut random| {
        let mut settings = Settings::random(&mut random);
        let retry_count = random.gen_range(0..=7);
        settings.attributes.retry_count = retry_count;
        let mut scenario = Scenario::new(settings, random);
        // Each request takes a packet, so the network dies before the last is done.
        let requests = scenario.requests() as u64;
        let simulation = &mut scenario.simulation;
        simulation.network.packets_to_live = simulation.random.gen_range(0..requests);
        scenario.post_receives();
        scenario.run();

        let ends = &scenario.simulation.ends;
        let failed = |side: &usize| ends[*side].host.state != QpState::ReadyToSend;
        assert!(failed(&0) || failed(&1));
        for side in (0..2).filter(failed) {
            scenario.assert_failed(side, WcStatus::RetryExceeded);
            assert_eq!(ends[side].monitor.resends, retry_count);
            assert_eq!(ends[side].host.counted(Counter::RetriesExceeded), 1);
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    let trace = || {
        let mut scenario = stormy(Random::seed_from_u64(3));
        scenario.run();
        let packets = counted(&scenario, Counter::SentPackets);
        (packets, scenario.simulation.random.get_word_pos())
    };
    assert_eq!(trace(), trace());
}

/// Guards the other properties against a workload or a network that has become too tame.
#[test]
fn the_scenarios_reach_every_kind_of_trouble() {
    let mut unseen = vec![
        Counter::DuplicateRequests,
        Counter::EarlyRequests,
        Counter::IcrcErrors,
        Counter::Retries,
        Counter::RnrNaksReceived,
        Counter::SendsDeferred,
        Counter::SequenceNaksReceived,
    ];
    let mut widest = 0;
    for seed in 1..=300 {
        if unseen.is_empty() && widest >= BASE_WINDOW.into() {
            break;
        }
        let mut scenario = stormy(Random::seed_from_u64(seed));
        scenario.run();
        unseen.retain(|&counter| counted(&scenario, counter) == 0);
        let ends = scenario.simulation.ends.iter();
        widest = ends.fold(widest, |widest, end| end.monitor.widest.max(widest));
    }
    assert_eq!(unseen, []);
    assert!(widest >= BASE_WINDOW.into());
}
