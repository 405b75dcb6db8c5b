// SPDX-License-Identifier: GPL-2.0

//! Generated fabrics.

use std::collections::{BTreeMap, BTreeSet};

use crate::{nodes, nodes_with, run};

fn generate(shape: &str) -> String {
    run(&format!("fabric generate {shape}"), "").unwrap()
}

/// The nodes that `name` is cabled to, in the order of its ports.
fn neighbours(shape: &str, name: &str) -> Vec<String> {
    let nodes = nodes(&generate(shape), 16);
    let cables = &nodes.iter().find(|node| node["name"] == name).unwrap()["cables"];
    let peers = cables
        .as_object()
        .unwrap()
        .values()
        .map(|cable| cable["peer"].as_str().unwrap());
    peers
        .map(|peer| peer.split('/').next().unwrap().into())
        .collect()
}

#[test]
fn each_shape_has_its_cables() {
    assert_eq!(
        neighbours("fat-tree --leaves 3", "leaf1"),
        ["hca1", "hca4", "spine0", "spine1"]
    );
    assert_eq!(
        neighbours("fat-tree --leaves 3", "spine1"),
        ["leaf0", "leaf1", "leaf2"]
    );
    assert_eq!(
        neighbours("ring --switches 5", "switch4"),
        ["hca4", "switch0", "switch3"]
    );
    assert_eq!(
        neighbours("ring --switches 2", "switch0"),
        ["hca0", "switch1", "switch1"]
    );
    assert_eq!(
        neighbours("torus 3x4", "switch2-0"),
        ["hca8", "switch0-0", "switch1-0", "switch2-1", "switch2-3"]
    );
}

#[test]
fn a_core_has_a_cable_to_every_pod() {
    let tree = "fat-tree --pods 4";
    assert_eq!(
        neighbours(tree, "leaf2-1"),
        ["hca6", "hca14", "spine2-0", "spine2-1"]
    );
    assert_eq!(
        neighbours(tree, "spine2-1"),
        ["leaf2-0", "leaf2-1", "core2", "core3"]
    );
    assert_eq!(
        neighbours(tree, "core3"),
        ["spine0-1", "spine1-1", "spine2-1", "spine3-1"]
    );
    assert_eq!(
        neighbours("fat-tree --pods 2 --cores 2", "spine1-1"),
        ["leaf1-0", "leaf1-1", "core1"]
    );
}

#[test]
fn a_dragonfly_joins_any_two_groups_and_any_two_switches_of_a_group() {
    for (groups, switches, cables) in [(2, 1, 1), (9, 4, 1), (4, 3, 2), (3, 5, 3)] {
        let shape = format!("dragonfly --groups {groups} --switches-per-group {switches} --global-cables {cables} --adapters-per-switch 0");
        let group = |name: &str| name.split('-').next().unwrap().to_owned();
        let mut joined = BTreeMap::new();
        for node in nodes(&generate(&shape), 0) {
            let name = node["name"].as_str().unwrap();
            let peers = node["cables"].as_object().unwrap().values();
            let peers =
                peers.map(|cable| cable["peer"].as_str().unwrap().split('/').next().unwrap());
            let (local, global): (Vec<_>, _) = peers.partition(|peer| group(peer) == group(name));
            assert_eq!(BTreeSet::from_iter(local).len(), switches - 1, "{shape}");
            for peer in global {
                *joined.entry((group(name), group(peer))).or_insert(0) += 1;
            }
        }
        assert_eq!(
            Vec::from_iter(joined.into_values()),
            vec![cables; groups * (groups - 1)],
            "{shape}"
        );
    }
}

#[test]
fn the_hosts_of_a_unit_share_a_leaf_for_each_rail() {
    assert_eq!(
        neighbours("rail-optimised", "leaf1-2"),
        ["hca10", "hca14", "spine0", "spine1"]
    );
    assert_eq!(
        neighbours("rail-optimized --spines 0", "leaf0-1"),
        ["hca1", "hca5"]
    );
    let nodes = nodes_with(&generate("rail-optimised --rails 2"), " --hca host3");
    let devices = nodes.iter().filter(|node| node["type"] == "hca");
    let descriptions: Vec<_> = devices.map(|node| &node["description"]).collect();
    assert_eq!(descriptions, ["host3 rail0", "host3 rail1"]);
}

#[test]
fn spare_ports_stay_free() {
    let switch = &nodes(&generate("ring --spare-ports 2"), 0)[0];
    assert_eq!(switch["ports"], 5);
    assert_eq!(switch["cables"].as_object().unwrap().len(), 3);
}

/// The kernel can then give each machine its own.
#[test]
fn no_shape_states_a_guid() {
    for shape in [
        "fat-tree",
        "fat-tree --pods 2",
        "dragonfly",
        "rail-optimised",
        "torus",
    ] {
        assert!(nodes(&generate(shape), 16)
            .iter()
            .all(|node| node["guid"].is_null()));
    }
}

#[test]
fn a_large_fat_tree_has_its_size() {
    let file = generate("fat-tree --leaves 64 --spines 32 --adapters-per-switch 32");
    let shown = run("fabric show -", &file).unwrap();
    assert!(shown.contains("leaf63: switch, 64 ports\n"));
    assert!(shown.ends_with("96 switches, 16 HCAs, 2032 stubs and 4096 cables.\n"));
}

#[test]
fn a_shape_past_the_limits_is_refused() {
    for (shape, complaint) in [
        (
            "fat-tree --spines 200 --adapters-per-switch 100",
            "300 ports",
        ),
        (
            "fat-tree --leaves 200 --adapters-per-switch 200",
            "32768 nodes",
        ),
        ("torus 65535x65535x65535x65535x65535", "32768 nodes"),
        ("fat-tree --pods 2 --cores 3", "shared out evenly"),
        ("fat-tree --pods 255", "255 ports"),
        ("fat-tree --cores 4", "--pods"),
        ("dragonfly --groups 600", "302 ports"),
        ("rail-optimised --units 40 --rails 8", "320 ports"),
        ("ring --spare-ports 252", "255 ports"),
        ("ring --switches 1", "invalid value"),
    ] {
        let said = run(&format!("fabric generate {shape}"), "").unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
}
