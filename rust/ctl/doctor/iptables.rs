// SPDX-License-Identifier: GPL-2.0

//! The filter table of legacy iptables, which nftables cannot list, as the objects that `nft --json` would give.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{json, Value};

use crate::tool;

/// The program for each version of IP, and the file that lists its tables.
pub const PROGRAMS: [(&str, &str); 2] = [
    ("iptables-legacy", "/proc/net/ip_tables_names"),
    ("ip6tables-legacy", "/proc/net/ip6_tables_names"),
];

/// There are none while `tables` lacks the table. Asking the program would load it.
pub fn objects(program: &str, tables: &str) -> Result<Vec<Value>> {
    let tables = fs::read_to_string(tables).unwrap_or_default();
    if !tables.lines().any(|table| table == "filter") {
        return Ok(Vec::new());
    }
    let listing = tool::run(program, &["--list-rules"])?;
    let mut objects = Vec::new();
    for line in listing.lines() {
        let words = shlex::split(line).with_context(|| format!("cannot understand {program}"))?;
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        match words[..] {
            ["-P", name, policy] => objects.push(json!({"chain": {
                "family": "ip", "table": "filter", "name": name,
                "hook": name.to_lowercase(), "policy": policy.to_lowercase(),
            }})),
            ["-A", chain, ref options @ ..] => objects.push(json!({"rule": {
                "family": "ip", "table": "filter", "chain": chain, "expr": statements(options),
            }})),
            _ => {}
        }
    }
    Ok(objects)
}

fn statements(mut options: &[&str]) -> Vec<Value> {
    let mut statements = Vec::new();
    while let Some((&first, after)) = options.split_first() {
        let op;
        (op, options) = match first {
            "!" => ("!=", after),
            _ => ("==", options),
        };
        let compare =
            |left: Value, right: Value| json!({"match": {"op": op, "left": left, "right": right}});
        let (statement, rest) = match *options {
            // What follows a target is its own options.
            ["-j", "ACCEPT", ..] => (json!({"accept": null}), &[][..]),
            ["-j", "DROP" | "REJECT", ..] => (json!({"drop": null}), &[][..]),
            ["-j", "RETURN", ..] => (json!({"return": null}), &[][..]),
            ["-j", target, ..] => (json!({"jump": {"target": target}}), &[][..]),
            ["-g", target, ..] => (json!({"goto": {"target": target}}), &[][..]),
            ["-p", protocol, ref rest @ ..] => (
                compare(json!({"meta": {"key": "l4proto"}}), protocol.into()),
                rest,
            ),
            ["--dport" | "--dports", list, ref rest @ ..] => (
                compare(
                    json!({"payload": {"protocol": "th", "field": "dport"}}),
                    list.split(',').map(ports).collect(),
                ),
                rest,
            ),
            ["-m", "udp" | "multiport" | "comment", ref rest @ ..]
            | ["--comment", _, ref rest @ ..] => (Value::Null, rest),
            ["-m", name, ref rest @ ..] | [name, ref rest @ ..] => {
                (json!({"xt": {"type": "match", "name": name}}), rest)
            }
            [] => break,
        };
        statements.push(statement);
        options = rest;
    }
    statements
}

/// A port, or a range as `FIRST:LAST`.
fn ports(text: &str) -> Value {
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    json!({"range": [first.parse::<u16>().ok(), last.parse::<u16>().ok()]})
}
