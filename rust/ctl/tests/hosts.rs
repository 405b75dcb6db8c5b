// SPDX-License-Identifier: GPL-2.0

//! Which adapters of a file become HCAs.

use crate::{nodes_with, run};

const CLUSTER: &str = r#"# Initiated from node 0000000000000040 port 0000000000000041
caguid=0x10
Ca 1 "H-10" # "Mellanox Technologies Aggregation Node"
caguid=0x20
Ca 1 "H-20" # "node1 mlx5_0"
caguid=0x30
Ca 1 "H-30" # "node1 mlx5_1"
caguid=0x40
Ca 1 "H-40" # "login mlx5_0"
devid=0xcf09
caguid=0x50
Ca 1 "H-50" # "sharp"
"#;

/// The descriptions of hca0, hca1 and so on.
fn hcas(file: &str, options: &str) -> Vec<String> {
    let mut nodes = nodes_with(file, options);
    nodes.retain(|node| node["type"] == "hca");
    nodes.sort_by_key(|node| node["name"].to_string());
    let description = |node: &serde_json::Value| node["description"].as_str().unwrap().to_owned();
    nodes.iter().map(description).collect()
}

#[test]
fn they_are_the_hosts_from_the_one_that_made_the_dump() {
    assert_eq!(
        hcas(CLUSTER, ""),
        ["login mlx5_0", "node1 mlx5_0", "node1 mlx5_1"]
    );
    assert_eq!(hcas(CLUSTER, " --hcas 1"), ["login mlx5_0"]);
}

#[test]
fn others_can_be_named() {
    assert_eq!(
        hcas(CLUSTER, " --hca node1"),
        ["node1 mlx5_0", "node1 mlx5_1"]
    );
    assert_eq!(
        hcas(CLUSTER, " --hca 0x30 --hca H-20"),
        ["node1 mlx5_1", "node1 mlx5_0"]
    );
    assert_eq!(
        hcas(CLUSTER, " --hca sharp --hcas 2"),
        ["sharp", "login mlx5_0"]
    );
}

#[test]
fn a_wrong_choice_is_refused() {
    for (options, complaint) in [
        ("--hca node2", "no adapter is called \"node2\""),
        ("--hca node1 --hcas 1", "2 adapters are named"),
    ] {
        let said = run(&format!("fabric show - {options}"), CLUSTER).unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
}
