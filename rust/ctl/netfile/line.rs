// SPDX-License-Identifier: GPL-2.0

//! The syntax of one line.

use anyhow::{ensure, Context, Result};
use softib::proto::fabric::{Kind, Preset, Shape};

use super::{
    command::{self, Command},
    comment::{self, NodeComment, PortComment},
    offer::{Mask, Offer},
    words::{number, Words},
};
use crate::{
    text::excerpt,
    topology::{Guid, MAX_PORTS},
};

pub enum Line<'a> {
    /// Nothing that softib has a use for.
    Blank,
    /// Nothing of the format, such as a title or a tool's warning.
    Foreign,
    Setting(Setting<'a>),
    Include(&'a str),
    Command(Command<'a>),
    Node(Header),
    Port(Port),
    /// `@[PORT] "NAME"`: another name for a port, to which a cable is then listed only at its other end.
    Alias(Port),
}

pub enum Setting<'a> {
    /// The GUID of the next node of this kind. Those after it count on from there.
    Guid(Kind, Guid),
    /// The same, as the distance from the last such GUID.
    GuidOffset(Kind, u64),
    /// These two are for the next node.
    Vendor(u32),
    SystemGuid(u64),
    /// These three are for all later nodes.
    Device(u16),
    Link(Offer),
    Module(&'a str),
    Hcas(usize),
    Initiator(Guid),
}

pub struct Header {
    pub kind: Kind,
    pub ports: u8,
    pub id: String,
    pub comment: NodeComment,
}

#[derive(Clone)]
pub struct Port {
    pub number: u8,
    pub guid: Option<Guid>,
    pub lids: Preset,
    pub peer: String,
    pub peer_number: u8,
    pub offer: Offer,
    pub shape: Shape,
    pub plugged: bool,
}

fn port_number(text: &str, what: &str) -> Result<u8> {
    let number = text.trim().parse().ok().or_else(|| number(text));
    number
        .filter(|number| (1..=MAX_PORTS).contains(number))
        .with_context(|| {
            format!(
                "{what} must be from 1 to {MAX_PORTS}, not {:?}",
                excerpt(text)
            )
        })
}

/// `[3]`, perhaps with the port's label on its chassis and its GUID: `[3][ext 6](2c903)`.
fn port_name(words: &mut Words<'_>) -> Result<Option<(u8, Option<Guid>)>> {
    let Some(number) = words.enclosed('[', ']')? else {
        return Ok(None);
    };
    if let Some(label) = words.enclosed('[', ']')? {
        ensure!(
            label.trim().to_lowercase().starts_with("ext"),
            "expected the peer's name before {:?}",
            format!("[{}]", excerpt(label))
        );
    }
    let guid = words.enclosed('(', ')')?.map(str::trim);
    let guid = guid.filter(|&guid| guid != "0").map(str::parse);
    Ok(Some((port_number(number, "a port")?, guid.transpose()?)))
}

fn header(kind: Kind, mut words: Words<'_>, warnings: &mut Vec<String>) -> Result<Header> {
    let ports = port_number(words.word(), "the number of ports")?;
    let id = words.quoted("the node's name")?;
    let comment = words.comment(warnings);
    Ok(Header {
        kind,
        ports,
        id: id.into(),
        comment: NodeComment::parse(id, comment, warnings)?,
    })
}

fn port(mut words: Words<'_>, warnings: &mut Vec<String>) -> Result<Port> {
    let (number, guid) = port_name(&mut words)?.context("expected [PORT]")?;
    let peer = words.quoted("the peer's name")?.into();
    let (peer_number, _) = port_name(&mut words)?.unwrap_or((1, None));
    let mut offer = Offer::default();
    loop {
        let mut rest = words;
        let mask = match (&*rest.word().to_lowercase(), rest.skip('=')) {
            ("w", true) => Mask::Widths,
            ("s", true) => Mask::Speeds,
            ("e", true) => Mask::ExtendedSpeeds,
            _ => break,
        };
        offer.set(mask, rest.word(), warnings);
        words = rest;
    }
    let comment = words.comment(warnings);
    let comment = PortComment::parse(comment, warnings);
    offer.rate = comment.rate;
    Ok(Port {
        number,
        guid,
        lids: comment.lids,
        peer,
        peer_number,
        offer,
        shape: comment.shape,
        plugged: comment.plugged,
    })
}

fn guid_kind(name: &str) -> Option<Kind> {
    match name {
        "switchguid" => Some(Kind::Switch),
        "caguid" | "hcaguids" => Some(Kind::Adapter),
        "rtguid" => Some(Kind::Router),
        _ => None,
    }
}

/// As ibsim reads it. One that is no such number is hexadecimal without its `0x`.
fn guid(text: &str) -> Result<Guid> {
    match number(text).filter(|&guid| guid != 0) {
        Some(guid) => Ok(Guid(guid)),
        None => text.parse(),
    }
}

fn setting<'a>(name: &str, mut words: Words<'a>, warnings: &mut Vec<String>) -> Result<Line<'a>> {
    if name == "module" {
        let prefix = words
            .enclosed('"', '"')?
            .filter(|prefix| prefix.len() <= 64);
        let prefix = prefix.context("expected up to 64 bytes in double quotes")?;
        return Ok(Line::Setting(Setting::Module(prefix)));
    }
    let value = words.word();
    let mut link = |mask| {
        let mut offer = Offer::default();
        offer.set(mask, value, warnings);
        Some(Setting::Link(offer))
    };
    let setting = match (name, guid_kind(name)) {
        (_, Some(kind)) => Some(Setting::Guid(kind, guid(value)?)),
        ("hcas", _) => {
            let count = value.parse().ok();
            let count =
                count.with_context(|| format!("{:?} is not a number of HCAs", excerpt(value)));
            Some(Setting::Hcas(count?))
        }
        ("vendid", _) => number(value)
            .filter(|&id| id < 1 << 24)
            .map(Setting::Vendor),
        ("devid", _) => number(value).map(Setting::Device),
        ("sysimgguid", _) => number(value)
            .or(guid(value).ok().map(|it| it.0))
            .map(Setting::SystemGuid),
        ("width", _) => link(Mask::Widths),
        ("speed", _) => link(Mask::Speeds),
        ("extspeed", _) => link(Mask::ExtendedSpeeds),
        ("pdebug", _) => return Ok(Line::Blank),
        _ => return Ok(Line::Foreign),
    };
    // A switch's GUID is followed by that of its port 0, which is the same.
    words.enclosed('(', ')')?;
    words.comment(warnings);
    Ok(setting.map_or_else(
        || {
            warnings.push(format!("{:?} is ignored: it is no {name}", excerpt(value)));
            Line::Blank
        },
        Line::Setting,
    ))
}

/// What follows `do`, or a line of a file that `do !FILE` names.
pub fn command<'a>(text: &'a str, warnings: &mut Vec<String>) -> Result<Line<'a>> {
    Ok(command::parse(text, warnings)?.map_or(Line::Blank, Line::Command))
}

/// Adds to `warnings` what it has to leave out.
pub fn parse<'a>(text: &'a str, warnings: &mut Vec<String>) -> Result<Line<'a>> {
    ensure!(!text.contains('\0'), "this is not plain text");
    let mut words = Words(text.trim());
    if let Some(comment) = words.0.strip_prefix('#') {
        let initiator = comment::initiator(comment.trim());
        return Ok(initiator.map_or(Line::Blank, |it| Line::Setting(Setting::Initiator(it))));
    }
    let is_port = |mut words: Words<'_>| {
        words.skip('[') && words.word().bytes().all(|it| it.is_ascii_digit())
    };
    let mut alias = words;
    if is_port(words) {
        return port(words, warnings).map(Line::Port);
    } else if alias.skip('@') && is_port(alias) {
        return port(alias, warnings).map(Line::Alias);
    }
    let keyword = words.word().to_lowercase();
    let kind = match &*keyword {
        _ if words.skip('=') => return setting(&keyword, words, warnings),
        "switch" => Kind::Switch,
        "ca" | "hca" => Kind::Adapter,
        "rt" => Kind::Router,
        "include" => return Ok(Line::Include(words.quoted("a file's name")?)),
        "do" => return command(words.0, warnings),
        // The headings of `ibnetdiscover --grouping`.
        "chassis" | "non-chassis" | "hostname" => return Ok(Line::Blank),
        _ if text.trim().is_empty() => return Ok(Line::Blank),
        _ => {
            let offset = words.skip('+').then(|| number(words.word())).flatten();
            return Ok(match guid_kind(&keyword).zip(offset) {
                Some((kind, offset)) => Line::Setting(Setting::GuidOffset(kind, offset)),
                None => Line::Foreign,
            });
        }
    };
    header(kind, words, warnings).map(Line::Node)
}
