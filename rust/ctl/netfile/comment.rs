// SPDX-License-Identifier: GPL-2.0

//! What `ibnetdiscover` says in comments: descriptions, LIDs and rates. Our own words follow those.

use anyhow::{Context, Result};
use softib::proto::{
    fabric::{Preset, Shape},
    wire::{Lid, Rate},
};

use super::{shape, words::number};
use crate::{text::excerpt, topology::Guid};

/// Last words that mean something to us, and nothing to ibsim.
pub const UNPLUGGED: &str = "unplugged";
pub const DISABLED: &str = "disabled";

/// After a node: `"DESCRIPTION" base port 0 lid 1 lmc 0`.
pub struct NodeComment {
    pub description: Option<String>,
    pub lids: Preset,
    pub enabled: bool,
}

/// After a cable: `lid 2 lmc 0 "PEER" lid 1 4xQDR`. At a switch it starts with the peer.
pub struct PortComment {
    pub lids: Preset,
    pub rate: Option<Rate>,
    pub shape: Shape,
    pub plugged: bool,
}

impl NodeComment {
    pub fn parse(id: &str, text: &str, warnings: &mut Vec<String>) -> Result<Self> {
        let (description, after) = match text.strip_prefix('"') {
            // ibnetdiscover does not escape the quotes within a description.
            Some(text) => text
                .rsplit_once('"')
                .map(|(text, after)| (Some(text), after))
                .context("the description's closing \" is missing; is the file cut off?")?,
            None => unquoted_description(id, text),
        };
        let words: Vec<_> = after.split_whitespace().collect();
        let is_disabled = matches!(words[..], [last] | [.., "lmc", _, last] if last.eq_ignore_ascii_case(DISABLED));
        Ok(Self {
            description: description.map(Into::into),
            lids: lids(&words, warnings),
            enabled: !is_disabled,
        })
    }
}

impl PortComment {
    pub fn parse(text: &str, warnings: &mut Vec<String>) -> Self {
        let mut shape = Shape::default();
        let mut words = |text: &str| {
            let words = text.split_whitespace().map(str::to_lowercase).collect();
            shape::extract(words, &mut shape, warnings)
        };
        let before = words(text.split('"').next().unwrap_or(text));
        let after = text
            .rsplit_once('"')
            .map_or_else(|| before.clone(), |(_, after)| words(after));
        let stated = after.windows(3).rfind(|three| three[0] == "lid");
        let stated = stated.filter(|three| {
            three[2].starts_with(|first: char| first.is_ascii_digit() || first == '?')
        });
        let rate = stated.and_then(|three| Rate::parse(&three[2]));
        if let (Some(three), None) = (stated, rate) {
            let word = excerpt(&three[2]);
            warnings.push(format!(
                "{word:?} is ignored: a rate is like 4xQDR, from SDR to XDR"
            ));
        }
        let is_unplugged = match &after[..] {
            [last] => last == UNPLUGGED,
            [.., last] => last == UNPLUGGED && rate.is_some(),
            [] => false,
        };
        Self {
            lids: lids(&before, warnings),
            rate,
            shape,
            plugged: !is_unplugged,
        }
    }
}

/// The node from which `ibnetdiscover` has made the file, if this comment names it.
pub fn initiator(text: &str) -> Option<Guid> {
    let rest = text.strip_prefix("Initiated from node ")?;
    rest.split_whitespace().next()?.parse().ok()
}

/// An old `ibnetdiscover` has no quotes around a description. Only its names tell that from a remark.
fn unquoted_description<'a>(id: &str, text: &'a str) -> (Option<&'a str>, &'a str) {
    let is_discovered = id.split_once('-').is_some_and(|(kind, guid)| {
        ["S", "H", "R"].contains(&kind) && guid.len() == 16 && guid.parse::<Guid>().is_ok()
    });
    let ends = [" enhanced port ", " base port ", " lid "];
    let end = ends.into_iter().find_map(|end| text.find(end));
    match text.split_at(end.unwrap_or(text.len())) {
        ("" | DISABLED, _) => (None, text),
        (description, after) if is_discovered => (Some(description), after),
        _ => (None, text),
    }
}

fn lids(words: &[impl AsRef<str>], warnings: &mut Vec<String>) -> Preset {
    let value = |name: &str| {
        let mut pairs = words.windows(2);
        let pair = pairs.find(|pair| pair[0].as_ref().eq_ignore_ascii_case(name))?;
        number::<u64>(pair[1].as_ref())
    };
    let lmc = value("lmc").unwrap_or(0);
    value("lid").map_or_else(Preset::default, |lid| preset(lid, lmc, warnings))
}

/// These LIDs, or with a warning none.
pub fn preset(lid: u64, lmc: u64, warnings: &mut Vec<String>) -> Preset {
    let preset = match (lid.try_into(), lmc.try_into()) {
        // Both stand for a port that no manager has found yet.
        (Ok(0 | 0xffff), _) => Some(Preset::default()),
        (Ok(lid), Ok(lmc)) => Preset::new(Lid(lid), lmc),
        _ => None,
    };
    preset.unwrap_or_else(|| {
        warnings.push(format!("lid {lid} lmc {lmc} is ignored: a LID is from 1 to 49151, and a multiple of 2 to the LMC, which is at most 7"));
        Preset::default()
    })
}
