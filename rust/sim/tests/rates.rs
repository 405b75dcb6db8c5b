// SPDX-License-Identifier: GPL-2.0

//! The widths and speeds of links, and the LIDs that ports start with.

use softib::proto::{
    fabric::{Kind, Nodes, Preset},
    wire::{subnet::port_info::*, Lid, Rate},
};
use softib_sim::{routes::lid, Subnet, Tree};

use crate::administration::set_cable_rate;

#[test]
fn a_link_trains_to_its_cable_and_has_the_standard_codes() {
    let Tree {
        mut net,
        hosts,
        leaves,
        ..
    } = Tree::default();
    // LinkWidthActive, LinkSpeedActive with its two extensions, and the code in a path record.
    for (rate, width, speeds, code) in [
        ("1xSDR", 1, [1, 0, 0], 2),
        ("4xDDR", 2, [2, 0, 0], 6),
        ("12xQDR", 8, [4, 0, 0], 10),
        ("4xFDR10", 2, [4, 0, 0], 7),
        ("8xFDR", 4, [4, 1, 0], 13),
        ("4xEDR", 2, [4, 2, 0], 16),
        ("2xHDR", 16, [4, 4, 0], 16),
        ("4xNDR", 2, [4, 8, 0], 21),
        ("4xXDR", 2, [4, 0, 2], 23),
    ] {
        set_cable_rate(&mut net, hosts[0], rate);
        for end in [hosts[0], leaves[0].port(1)].map(|end| net.port(end)) {
            assert_eq!(end.rate().to_string(), rate);
            let active = SPEEDS_ACTIVE.map(|field| end.get(field));
            assert_eq!((end.get(WIDTH_ACTIVE), active), (width, speeds), "{rate}");
            assert_eq!(end.rate().code(), code, "{rate}");
        }
    }
}

#[test]
fn a_link_without_extended_speeds_falls_back_to_qdr() {
    let Tree { mut net, hosts, .. } = Tree::default();
    set_cable_rate(&mut net, hosts[0], "4xEDR");
    for (enabled, rate) in [
        (NO_EXTENDED_SPEED, "4xQDR"),
        (1, "4xFDR"),
        (ALL_EXTENDED_SPEEDS, "4xEDR"),
    ] {
        let status = net.control(hosts[0], |info| {
            SPEEDS_ENABLED[1].set(info, enabled);
            PHYSICAL_STATE.set(info, physical::POLLING);
        });
        assert_eq!(
            (status, net.port(hosts[0]).rate().to_string()),
            (0, rate.into())
        );
    }
}

#[test]
fn only_rates_that_exist_are_read() {
    assert_eq!(Rate::parse("4Xqdr"), Some(Rate::default()));
    for text in ["", "4x", "xQDR", "3xQDR", "4xZDR", "4xQDR "] {
        assert_eq!(Rate::parse(text), None, "{text}");
    }
}

#[test]
fn the_manager_keeps_the_lids_that_ports_start_with() {
    let Tree {
        mut net, leaves, ..
    } = Tree::default();
    let presets = [(Kind::Adapter, 210, 0), (Kind::Router, 64, 2)];
    let ports = [5, 6].map(|number| leaves[1].port(number));
    let ends: Vec<_> = presets
        .into_iter()
        .zip(ports)
        .map(|((kind, first, lmc), port)| {
            let id = net.add(kind, 1);
            let Subnet { fabric, hosts } = &mut *net;
            fabric.power_off(id, hosts);
            let node = fabric.nodes.get_mut(id).unwrap();
            node.set_presets(&[Preset::new(Lid(first), lmc).unwrap()]);
            fabric.power_on(id, hosts);
            net.connect(id.port(1), port);
            id.port(1)
        })
        .collect();
    net.settle();
    let found = ends.iter().map(|&end| {
        (
            lid(&net, end),
            net.port(end).get(LMC),
            net.port(end).get(STATE),
        )
    });
    assert!(found.eq([(Lid(210), 0, state::ACTIVE), (Lid(64), 2, state::ACTIVE)]));
}
