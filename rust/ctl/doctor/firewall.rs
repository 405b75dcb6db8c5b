// SPDX-License-Identifier: GPL-2.0

//! Whether nftables and legacy iptables let packets to a UDP port through.
//!
//! It follows a packet of which only the protocol and the port are known. A rule that asks about
//! more is taken to match if it names the port, and otherwise not.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{iptables, Check, Finding};
use crate::tool;

struct Ruleset {
    /// Those of `nft --json list ruleset`.
    objects: Vec<Value>,
    /// The packet's destination port.
    port: u16,
}

/// What a rule's condition says about the packet.
#[derive(PartialEq)]
enum Match {
    Protocol,
    Port,
    Unknown,
    No,
}

#[derive(PartialEq)]
enum Verdict {
    Accept,
    Drop,
}

pub fn check(check: Check, port: u16) -> Result<Finding> {
    for (program, tables) in iptables::PROGRAMS {
        let objects = iptables::objects(program, tables)?;
        let ruleset = Ruleset { objects, port };
        if let Some(chain) = ruleset.closed_chain() {
            let name = chain["name"].as_str().unwrap_or_default();
            return Ok(check.problem(
                format!("the chain {name} of {program} drops UDP port {port}"),
                format!("run \"{program} -I {name} -p udp --dport {port} -j ACCEPT\""),
            ));
        }
    }
    let mut listing: Value =
        tool::json("nft", &["--json", "list", "ruleset"]).context("this needs root and nft")?;
    let objects = serde_json::from_value(listing["nftables"].take())?;
    let ruleset = Ruleset { objects, port };
    Ok(match ruleset.closed_chain() {
        None => check.ok(format!("the firewall lets UDP port {port} through")),
        Some(chain) => {
            let name = ["family", "table", "name"]
                .map(|key| chain[key].as_str().unwrap_or_default())
                .join(" ");
            check.problem(
                format!("the chain \"{name}\" drops UDP port {port}"),
                format!("run \"nft insert rule {name} udp dport {port} accept\", or open {port}/udp with ufw or firewall-cmd"),
            )
        }
    })
}

impl Ruleset {
    /// A base chain that drops the packet.
    fn closed_chain(&self) -> Option<&Value> {
        self.objects("chain").find(|chain| {
            (chain["hook"] == "input" || chain["hook"] == "output")
                && ["ip", "ip6", "inet"]
                    .iter()
                    .any(|family| chain["family"] == *family)
                && self
                    .verdict(chain, &chain["name"])
                    .map_or(chain["policy"] == "drop", |verdict| {
                        verdict == Verdict::Drop
                    })
        })
    }

    fn objects<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects
            .iter()
            .filter_map(move |object| object.get(kind))
    }

    /// Those in the same table as `base`.
    fn beside<'a>(&'a self, base: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects(kind)
            .filter(|object| object["family"] == base["family"] && object["table"] == base["table"])
    }

    /// There is none if the chain returns. The kernel admits no loop of jumps.
    fn verdict(&self, base: &Value, chain: &Value) -> Option<Verdict> {
        let rules = self
            .beside(base, "rule")
            .filter(|rule| rule["chain"] == *chain);
        let rules = rules.filter_map(|rule| rule["expr"].as_array());
        for statement in rules.filter(|rule| self.applies(base, rule)).flatten() {
            let statement = self.mapped(base, statement).unwrap_or(statement);
            let has = |key| statement.get(key).is_some();
            if has("accept") {
                return Some(Verdict::Accept);
            } else if has("drop") || has("reject") || statement["xt"]["name"] == "REJECT" {
                return Some(Verdict::Drop);
            } else if has("return") {
                return None;
            } else if has("goto") {
                return self.verdict(base, &statement["goto"]["target"]);
            } else if has("jump") {
                if let Some(verdict) = self.verdict(base, &statement["jump"]["target"]) {
                    return Some(verdict);
                }
            }
        }
        None
    }

    /// The verdict that `statement` has for the packet, if it is a verdict map with an entry for that.
    fn mapped<'a>(&'a self, base: &'a Value, statement: &'a Value) -> Option<&'a Value> {
        let map = statement.get("vmap")?;
        let (key, data) = (&map["key"], &map["data"]);
        let value = match self.field(key) {
            (_, Some(value)) => value,
            // The packets of a flow get no answer from its port, and so it never becomes established.
            _ if key["ct"]["key"] == "state" => "new".into(),
            _ => return None,
        };
        let entries = match data.as_str().and_then(|name| name.strip_prefix('@')) {
            Some(name) => &self.beside(base, "map").find(|map| map["name"] == name)?["elem"],
            None => &data["set"],
        };
        let mut entries = entries.as_array()?.iter();
        let entry = entries.find(|entry| self.includes(base, &entry[0], &value))?;
        entry.get(1)
    }

    fn applies(&self, base: &Value, rule: &[Value]) -> bool {
        // ufw returns for a local address and drops the rest. nft does not show iptables' arguments.
        if rule.iter().any(|each| each["xt"]["name"] == "addrtype") {
            return rule.iter().any(|each| each.get("return").is_some());
        }
        let matches: Vec<_> = rule
            .iter()
            .filter_map(|statement| self.condition(base, statement))
            .collect();
        !matches.contains(&Match::No)
            && (matches.contains(&Match::Port) || !matches.contains(&Match::Unknown))
    }

    fn condition(&self, base: &Value, statement: &Value) -> Option<Match> {
        if statement["xt"]["type"] == "match" || statement.get("limit").is_some() {
            return Some(Match::Unknown);
        }
        let condition = statement.get("match")?;
        let (known, value) = match self.field(&condition["left"]) {
            (known, Some(value)) => (known, value),
            (outcome, None) => return Some(outcome),
        };
        let right = &condition["right"];
        let order = right.as_u64().map(|bound| u64::from(self.port).cmp(&bound));
        let holds = match (condition["op"].as_str(), order) {
            (Some("!="), _) => !self.includes(base, right, &value),
            (Some("<"), Some(order)) => order.is_lt(),
            (Some("<="), Some(order)) => order.is_le(),
            (Some(">"), Some(order)) => order.is_gt(),
            (Some(">="), Some(order)) => order.is_ge(),
            _ => self.includes(base, right, &value),
        };
        Some(if holds { known } else { Match::No })
    }

    /// `values` is one value, a range, a list, or the name of a set.
    fn includes(&self, base: &Value, values: &Value, value: &Value) -> bool {
        if let Some(name) = values.as_str().and_then(|name| name.strip_prefix('@')) {
            let mut sets = self.beside(base, "set");
            sets.any(|set| set["name"] == name && self.includes(base, &set["elem"], value))
        } else if let Some(list) = values.get("set").unwrap_or(values).as_array() {
            list.iter().any(|values| self.includes(base, values, value))
        } else if let Some(range) = values.get("range") {
            value.is_u64() && (range[0].as_u64()..=range[1].as_u64()).contains(&value.as_u64())
        } else {
            values == value
        }
    }

    /// What kind of condition asks about `expression`, and the packet's value of it if that is known.
    fn field(&self, expression: &Value) -> (Match, Option<Value>) {
        let header = &expression["payload"];
        match (header["protocol"].as_str(), header["field"].as_str()) {
            (Some("udp" | "th"), Some("dport")) => (Match::Port, Some(self.port.into())),
            (Some("ip"), Some("protocol")) | (Some("ip6"), Some("nexthdr")) => {
                (Match::Protocol, Some("udp".into()))
            }
            _ if expression["meta"]["key"] == "l4proto" => (Match::Protocol, Some("udp".into())),
            (Some("tcp" | "icmp" | "icmpv6" | "sctp"), _) => (Match::No, None),
            _ => (Match::Unknown, None),
        }
    }
}
