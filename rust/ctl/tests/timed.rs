// SPDX-License-Identifier: GPL-2.0

//! The rates and delays of cables: in files, in graphs and on the command line.

use serde_json::{json, Value};
use softibctl::{
    netfile::{self, Hosts},
    topology::{
        usage::{Usage, Usages},
        view,
    },
};

use crate::{nodes_with, run, warnings};

/// One cable, with these comments at its ends on the lines 2 and 4.
fn file(one: &str, other: &str) -> String {
    format!("Ca 1 \"a\"\n[1] \"b\"[1] # {one}\nCa 1 \"b\"\n[1] \"a\"[1] # {other}\n")
}

fn cable(file: &str, options: &str) -> Value {
    let nodes = nodes_with(file, options);
    let [one, other] = [0, 1].map(|index| &nodes[index]["cables"]["1"]);
    assert_eq!(one["shape"], other["shape"]);
    one.clone()
}

fn shape(rate: impl Into<Value>, delay_ns: u64) -> Value {
    json!({ "bits_per_second": rate.into(), "delay_ns": delay_ns })
}

#[test]
fn a_shape_as_people_type_it_reads_like_a_clean_one() {
    for (one, other) in [
        ("rate=100mbit delay=5ms", "rate=100mbit delay=5ms"),
        ("", "delay=5000us rate=12.5mbps"),
        ("rate=100mbit", "delay=5ms"),
        ("RATE=100Mbit\tDelay=5MS\r", ""),
        ("rate = 100 mbit, delay= 5 ms", ""),
        ("rate =0.1gbit delay=5ms the uplink", ""),
        (
            "lid 2 lmc 0 \"b rate=1mbit\" lid 3 4xQDR rate=100mbit delay=5ms",
            "",
        ),
        ("rate=100mbit \"b\" lid 3 4xQDR s=4 w=2 delay=5ms", ""),
    ] {
        let file = file(one, other);
        assert_eq!(
            cable(&file, "")["shape"],
            shape(100_000_000, 5_000_000),
            "{file}"
        );
        assert_eq!(warnings("fabric show -", &file), "", "{file}");
    }
}

#[test]
fn a_shaped_cable_can_be_unplugged() {
    for comment in [
        "delay=5 unplugged",
        "unplugged delay=5us",
        "\"b\" lid 0 4xEDR delay=5us unplugged",
    ] {
        let cable = cable(&file(comment, ""), "");
        assert_eq!(
            [&cable["plugged"], &cable["shape"]],
            [&json!(false), &shape((), 5_000)]
        );
    }
}

#[test]
fn a_comment_that_is_no_shape_loads_as_a_plain_cable() {
    for (comment, warning) in [
        ("rated for 100mbit, delayed", ""),
        ("rate 100mbit", ""),
        (
            "rate=4xQDR",
            "\"rate=4xqdr\" is ignored: a rate is like 100mbit",
        ),
        ("rate=", "\"rate=\" is ignored: a rate is like"),
        ("rate=40", "\"rate=40\" is ignored: a rate is from 1kbit"),
        ("delay=2s", "\"delay=2s\" is ignored: a delay is at most 1s"),
        (
            "measured at rate=9gbit",
            "\"rate=9gbit\" is ignored: put it before the remark",
        ),
    ] {
        let file = file(comment, "");
        assert_eq!(
            cable(&file, ""),
            json!({ "peer": "hca1/1", "plugged": true, "rate": "4xQDR" })
        );
        let said = warnings("fabric show -", &file);
        match warning {
            "" => assert_eq!(said, ""),
            _ => assert!(said.contains(&format!("line 2: {warning}")), "{said}"),
        }
    }
}

#[test]
fn shapes_that_disagree_are_named() {
    let ends = file("rate=10mbit delay=1ms", "rate=20mbit delay=2ms");
    assert_eq!(cable(&ends, "")["shape"], shape(10_000_000, 2_000_000));
    assert!(warnings("fabric show -", &ends).contains(
        "line 2: line 4 gives this cable another shape, so it gets rate=10mbit delay=2ms"
    ));
    assert!(
        warnings("fabric show -", &file("", "rate=1mbit rate=2mbit"))
            .contains("line 4: \"rate=2mbit\" is ignored: the line has given a rate already")
    );
}

#[test]
fn a_slowdown_divides_the_width_and_speed_of_cables_without_a_rate() {
    for (comment, expected) in [
        ("", shape(40_000_000, 0)),
        ("\"b\" lid 0 1xSDR delay=1ms", shape(2_500_000, 1_000_000)),
        ("rate=7mbit", shape(7_000_000, 0)),
    ] {
        assert_eq!(
            cable(&file(comment, ""), " --slowdown 1000")["shape"],
            expected
        );
    }
    for (divisor, complaint) in [("0", "invalid value"), ("50000000", "less than 1kbit")] {
        let said = run(
            &format!("fabric show - --slowdown {divisor}"),
            &file("", ""),
        )
        .unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
}

#[test]
fn options_that_cannot_be_honoured_are_refused() {
    for (arguments, complaint) in [
        ("fabric shape a/1 --rate fast", "a rate is like 100mbit"),
        ("fabric shape a/1 --delay 3s", "at most 1s"),
        (
            "fabric shape a/1 --plain --delay 1ms",
            "cannot be used with",
        ),
        ("fabric show --slowdown 10", "<FILE>"),
        ("fabric show --load", "--dot"),
        ("fabric show x.net --dot --load", "cannot be used with"),
        ("fabric show --dot --interval 2s", "--load"),
        ("top hca0 --fabric", "cannot be used with"),
        ("top --links 3", "--fabric"),
    ] {
        let said = run(arguments, "").unwrap_err();
        assert!(said.contains(complaint), "{arguments}: {said}");
    }
}

#[test]
fn a_graph_colours_a_link_by_its_worse_direction() {
    let reader = |_: &_| Ok(Box::new(std::io::Cursor::new(file("rate=10mbit", ""))) as _);
    let (topology, _) = netfile::read_with("-".as_ref(), &Hosts::default(), &reader).unwrap();
    for (share, blocked, look) in [
        (0.0, 0.0, "color=gray, label=\"rate=10mbit\""),
        (0.1, 0.0, "color=forestgreen, penwidth=1.4"),
        (0.5, 0.0, "color=orange, penwidth=3.0"),
        (
            1.0,
            0.0,
            r#"color=red, penwidth=5.0, label="rate=10mbit\n10.0 Mbit/s""#,
        ),
        (
            0.0,
            1.0,
            r#"color=purple, penwidth=5.0, label="rate=10mbit\n0.0 Mbit/s\nblocked 100%""#,
        ),
    ] {
        let usage = Usage {
            bits_per_second: share * 1e7,
            utilisation: Some(share),
            blocked,
        };
        let ends = [("hca0/1", Usage::default()), ("hca1/1", usage)];
        let usages = Usages::from(ends.map(|(end, usage)| (end.parse().unwrap(), usage)));
        let mut graph = Vec::new();
        view::write_dot_with_usage(&topology, &usages, &mut graph).unwrap();
        let graph = String::from_utf8(graph).unwrap();
        assert!(graph.contains(look), "{graph}");
    }
}
