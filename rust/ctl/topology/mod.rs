// SPDX-License-Identifier: GPL-2.0

//! A fabric's nodes and cables, apart from where they came from.

pub mod generate;
pub mod usage;
pub mod view;

use std::{
    collections::BTreeMap, fmt, net::SocketAddr, num::NonZeroU32, ops::RangeInclusive, str::FromStr,
};

use anyhow::{ensure, Context, Error, Result};
use serde::{Serialize, Serializer};
use serde_json::json;
use softib::proto::{
    fabric::{Ids, Preset, Shape},
    wire::Rate,
};

use crate::text::{excerpt, Place};

/// The limits of the kernel.
pub const MAX_NODES: usize = 32_768;
pub const MAX_PORTS: u8 = 254;
pub const MAX_HCA_PORTS: u8 = 8;
pub const MAX_NAME_LEN: usize = 63;
pub const MAX_DESCRIPTION_LEN: usize = 64;

pub const DEFAULT_HCAS: usize = 16;

#[derive(Default, Serialize)]
pub struct Topology {
    pub nodes: Vec<Node>,
}

#[derive(Serialize)]
pub struct Node {
    pub name: String,
    /// The name of an HCA's RDMA device, if that has been given another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(rename = "type")]
    pub role: Role,
    pub ports: u8,
    /// Without one, the kernel derives it from the name.
    pub guid: Option<Guid>,
    /// One for each port of an adapter that has a `guid`.
    pub port_guids: Vec<Guid>,
    #[serde(flatten, serialize_with = "serialize_ids")]
    pub ids: Ids,
    /// By the number of each port that has any when it is turned on.
    #[serde(serialize_with = "serialize_lids")]
    pub lids: BTreeMap<u8, Preset>,
    pub description: String,
    pub enabled: bool,
    /// Each cable is listed at both of its ends.
    pub cables: BTreeMap<u8, Cable>,
    /// The cables that lead to other machines. A file has none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tunnels: BTreeMap<u8, Tunnel>,
    #[serde(skip)]
    pub place: Option<Place>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Switch,
    Hca,
    Stub,
    Router,
}

#[derive(PartialEq, Serialize)]
pub struct Cable {
    pub peer: PortName,
    #[serde(flatten)]
    pub settings: Settings,
}

#[derive(Serialize)]
pub struct Tunnel {
    pub to: SocketAddr,
    pub local_port: u16,
    /// Whether the two machines hear each other, even if a port is unplugged.
    pub up: bool,
    #[serde(flatten)]
    pub settings: Settings,
}

/// What can be set on a cable or a tunnel. The default is what a new one has.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Settings {
    pub plugged: bool,
    /// The width and speed that the ports report.
    #[serde(serialize_with = "serialize_rate")]
    pub rate: Rate,
    #[serde(serialize_with = "serialize_shape", skip_serializing_if = "is_plain")]
    pub shape: Shape,
}

/// `NODE/PORT`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortName {
    pub node: String,
    pub number: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Guid(pub u64);

#[derive(Serialize)]
pub struct Census {
    pub switches: usize,
    pub hcas: usize,
    pub stubs: usize,
    pub routers: usize,
    pub cables: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub tunnels: usize,
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.:+".contains(character)
}

pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&text.len())
        && text.chars().all(is_name_character)
        && !text.starts_with('.')
}

impl Topology {
    /// Each cable once, with its nearer end.
    pub fn cables(&self) -> impl Iterator<Item = (PortName, &Cable)> {
        let ends = self.nodes.iter().flat_map(|node| {
            node.cables
                .iter()
                .map(|(&number, cable)| (node.port(number), cable))
        });
        ends.filter(|(end, cable)| *end < cable.peer)
    }

    pub fn census(&self) -> Census {
        let count = |role| self.nodes.iter().filter(|node| node.role == role).count();
        Census {
            switches: count(Role::Switch),
            hcas: count(Role::Hca),
            stubs: count(Role::Stub),
            routers: count(Role::Router),
            cables: self.cables().count(),
            tunnels: self.nodes.iter().map(|node| node.tunnels.len()).sum(),
        }
    }

    /// Has each cable whose shape has no rate carry that of its width and speed, over `divisor`.
    pub fn slow_down(&mut self, divisor: NonZeroU32) -> Result<()> {
        let cables = self
            .nodes
            .iter_mut()
            .flat_map(|node| node.cables.values_mut());
        for Cable { peer, settings } in cables.filter(|cable| cable.settings.shape.rate == 0) {
            let rate = u64::from(settings.rate.megabits()) * 1_000_000 / u64::from(divisor.get());
            ensure!(
                rate >= Shape::MIN_RATE,
                "a slowdown of {divisor} leaves the {} cable at {peer} less than 1kbit, which is the lowest rate",
                settings.rate
            );
            settings.shape.rate = rate;
        }
        Ok(())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            plugged: true,
            rate: Rate::default(),
            shape: Shape::default(),
        }
    }
}

impl Node {
    /// One that is on, and is described by its name.
    pub fn new(name: String, role: Role, ports: u8) -> Self {
        Self {
            description: name.clone(),
            name,
            device: None,
            role,
            ports,
            guid: None,
            port_guids: Vec::new(),
            ids: Ids::default(),
            lids: BTreeMap::new(),
            enabled: true,
            cables: BTreeMap::new(),
            tunnels: BTreeMap::new(),
            place: None,
        }
    }

    pub fn port(&self, number: u8) -> PortName {
        PortName {
            node: self.name.clone(),
            number,
        }
    }

    /// The numbers of the ports that have addresses.
    pub fn end_ports(&self) -> RangeInclusive<u8> {
        match self.role {
            Role::Switch => 0..=0,
            _ => 1..=self.ports,
        }
    }

    /// Its description, without anything that could end a line or steer a terminal.
    pub fn plain_description(&self) -> String {
        self.description.replace(char::is_control, " ")
    }
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Switch, Self::Hca, Self::Stub, Self::Router];

    pub fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Hca => "hca",
            Self::Stub => "stub",
            Self::Router => "router",
        }
    }
}

impl Guid {
    /// What a port gets unless it is given another.
    pub fn of_port(self, number: u8) -> Self {
        Self(self.0.wrapping_add(number.into()))
    }
}

impl FromStr for PortName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('/').filter(|(node, _)| is_name(node));
        let (node, number) = parts.context("expected a node and a port, such as hca0/1")?;
        let number = number
            .parse()
            .ok()
            .filter(|number| (1..=MAX_PORTS).contains(number));
        Ok(Self {
            node: node.into(),
            number: number.with_context(|| format!("a port is a number from 1 to {MAX_PORTS}"))?,
        })
    }
}

impl FromStr for Guid {
    type Err = Error;

    /// Hexadecimal, with or without `0x`.
    fn from_str(text: &str) -> Result<Self> {
        let guid = u64::from_str_radix(text.to_lowercase().trim_start_matches("0x"), 16);
        guid.ok()
            .filter(|&guid| guid != 0)
            .map(Self)
            .with_context(|| {
                format!(
                    "{:?} is not a GUID: up to 16 hexadecimal digits, not all zero",
                    excerpt(text)
                )
            })
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.number)
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let some = |count, one, more| format!("{count} {}", if count == 1 { one } else { more });
        let mut parts = vec![
            some(self.switches, "switch", "switches"),
            some(self.hcas, "HCA", "HCAs"),
            some(self.stubs, "stub", "stubs"),
        ];
        parts.extend((self.routers != 0).then(|| some(self.routers, "router", "routers")));
        let mut last = some(self.cables, "cable", "cables");
        if self.tunnels != 0 {
            parts.push(last);
            last = some(self.tunnels, "tunnel", "tunnels");
        }
        write!(f, "{} and {last}", parts.join(", "))
    }
}

fn serialize_ids<S: Serializer>(ids: &Ids, serializer: S) -> Result<S::Ok, S::Error> {
    let system_guid = (ids.system_guid != 0).then_some(Guid(ids.system_guid));
    json!({ "vendor_id": ids.vendor, "device_id": ids.device, "system_guid": system_guid })
        .serialize(serializer)
}

fn serialize_lids<S: Serializer>(
    lids: &BTreeMap<u8, Preset>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let entries = lids.iter();
    serializer
        .collect_map(entries.map(|(port, it)| (port, json!({ "lid": it.lid.0, "lmc": it.lmc }))))
}

fn serialize_rate<S: Serializer>(rate: &Rate, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(rate)
}

pub fn serialize_shape<S: Serializer>(shape: &Shape, serializer: S) -> Result<S::Ok, S::Error> {
    let rate = (shape.rate != 0).then_some(shape.rate);
    json!({ "bits_per_second": rate, "delay_ns": shape.delay_ns }).serialize(serializer)
}

fn is_plain(shape: &Shape) -> bool {
    shape.is_plain()
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Serialize for PortName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// As text, since many readers of JSON would round a number of 64 bits.
impl Serialize for Guid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
