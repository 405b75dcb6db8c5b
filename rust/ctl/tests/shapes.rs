// SPDX-License-Identifier: GPL-2.0

//! Generated fabrics.

use crate::{nodes, run};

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
        ("ring --switches 1", "invalid value"),
    ] {
        let said = run(&format!("fabric generate {shape}"), "").unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
}
