// SPDX-License-Identifier: GPL-2.0

//! The syntax of one line.

use anyhow::{bail, ensure, Context, Result};

use crate::topology::{Guid, MAX_PORTS};

/// Comments that mean something to us, and nothing to ibsim.
pub const UNPLUGGED: &str = "unplugged";
pub const DISABLED: &str = "disabled";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Switch,
    Adapter,
}

pub enum Line<'a> {
    /// Nothing that softib has a use for.
    Blank,
    /// The GUID of the next node of this kind. Those after it count on from there.
    Guid(Kind, Guid),
    Hcas(usize),
    Include(&'a str),
    Node(Header),
    Port(Port),
}

pub struct Header {
    pub kind: Kind,
    pub ports: u8,
    pub id: String,
    pub description: Option<String>,
    pub enabled: bool,
}

pub struct Port {
    pub number: u8,
    pub guid: Option<Guid>,
    pub peer: String,
    pub peer_number: u8,
    pub plugged: bool,
}

/// What is left of a line.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let taken;
        (taken, self.0) = text.split_at(text.find(|next| !belongs(next)).unwrap_or(text.len()));
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|next| next.is_ascii_alphanumeric() || next == '-')
    }

    fn skip(&mut self, prefix: char) -> bool {
        self.0
            .trim_start()
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn enclosed(&mut self, open: char, close: char) -> Result<Option<&'a str>> {
        if !self.skip(open) {
            return Ok(None);
        }
        let inside;
        (inside, self.0) = self
            .0
            .split_once(close)
            .with_context(|| format!("the closing {close} is missing; is the file cut off?"))?;
        Ok(Some(inside))
    }

    fn quoted(&mut self, what: &str) -> Result<&'a str> {
        self.enclosed('"', '"')?
            .filter(|text| !text.is_empty())
            .with_context(|| format!("expected {what} in double quotes"))
    }

    /// `[3]`, perhaps with the port's label on its chassis and its GUID: `[3][ext 6](2c903)`.
    fn port(&mut self) -> Result<Option<(u8, Option<Guid>)>> {
        let Some(number) = self.enclosed('[', ']')? else {
            return Ok(None);
        };
        if let Some(label) = self.enclosed('[', ']')? {
            ensure!(
                label.trim().to_lowercase().starts_with("ext"),
                "expected the peer's name before {:?}",
                format!("[{label}]")
            );
        }
        let guid = self
            .enclosed('(', ')')?
            .map(|guid| guid.trim().parse())
            .transpose()?;
        Ok(Some((port_number(number, "a port")?, guid)))
    }

    /// Ends the line.
    fn comment(mut self) -> Result<&'a str> {
        ensure!(
            self.skip('#') || self.0.trim().is_empty(),
            "unexpected {:?}",
            excerpt(self.0)
        );
        Ok(self.0.trim())
    }
}

fn excerpt(text: &str) -> String {
    text.trim().chars().take(40).collect()
}

fn port_number(text: &str, what: &str) -> Result<u8> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| (1..=MAX_PORTS).contains(number));
    number.with_context(|| {
        format!(
            "{what} must be from 1 to {MAX_PORTS}, not {:?}",
            excerpt(text)
        )
    })
}

fn header(kind: Kind, mut rest: Rest<'_>) -> Result<Line<'_>> {
    let ports = port_number(rest.word(), "the number of ports")?;
    let id = rest.quoted("the node's name")?.into();
    let comment = rest.comment()?;
    // ibnetdiscover does not escape the quotes within a description.
    let (description, after) = match comment.strip_prefix('"') {
        Some(text) => text
            .rsplit_once('"')
            .map(|(text, after)| (Some(text.into()), after))
            .context("the description's closing \" is missing; is the file cut off?")?,
        None => (None, comment),
    };
    Ok(Line::Node(Header {
        kind,
        ports,
        id,
        description,
        enabled: !after.trim().eq_ignore_ascii_case(DISABLED),
    }))
}

fn port((number, guid): (u8, Option<Guid>), mut rest: Rest<'_>) -> Result<Line<'_>> {
    let peer = rest.quoted("the peer's name")?.into();
    let (peer_number, _) = rest.port()?.unwrap_or((1, None));
    // A link's width and speed make no difference to what it carries.
    loop {
        let option = rest.word();
        if option.is_empty() {
            break;
        }
        let is_known = ["w", "s"].contains(&&*option.to_lowercase())
            && rest.skip('=')
            && !rest.word().is_empty();
        ensure!(
            is_known,
            "unexpected {:?}: a cable's only options are w=WIDTH and s=SPEED",
            excerpt(option)
        );
    }
    let plugged = !rest.comment()?.eq_ignore_ascii_case(UNPLUGGED);
    Ok(Line::Port(Port {
        number,
        guid,
        peer,
        peer_number,
        plugged,
    }))
}

fn setting<'a>(name: &str, mut rest: Rest<'a>) -> Result<Line<'a>> {
    let value = rest.word();
    // A switch's GUID is followed by that of its port 0, which is the same.
    rest.enclosed('(', ')')?;
    let line = match name {
        "switchguid" => Line::Guid(Kind::Switch, value.parse()?),
        "caguid" | "hcaguids" => Line::Guid(Kind::Adapter, value.parse()?),
        "hcas" => Line::Hcas(
            value
                .parse()
                .ok()
                .with_context(|| format!("{value:?} is not a number of HCAs"))?,
        ),
        "vendid" | "devid" | "sysimgguid" | "rtguid" | "width" | "speed" | "pdebug" => Line::Blank,
        _ => bail!("there is no setting {:?}", excerpt(name)),
    };
    rest.comment().map(|_| line)
}

pub fn parse(text: &str) -> Result<Line<'_>> {
    let mut rest = Rest(text);
    if let Some(own) = rest.port()? {
        return port(own, rest);
    }
    let keyword = rest.word().to_lowercase();
    match &*keyword {
        _ if rest.skip('=') => setting(&keyword, rest),
        "switch" => header(Kind::Switch, rest),
        "ca" | "hca" => header(Kind::Adapter, rest),
        "include" => Ok(Line::Include(rest.quoted("a file's name")?)),
        // The headings of `ibnetdiscover --grouping`.
        "chassis" | "non-chassis" | "hostname" => Ok(Line::Blank),
        "rt" => bail!("softib has no routers: make this node a Ca, or remove it and its cables"),
        "do" => bail!("softib cannot run the commands of ibsim's console: remove this line"),
        "" if rest.comment().is_ok() => Ok(Line::Blank),
        _ => bail!(
            "expected Switch, Ca, Hca, [PORT] or a # comment, not {:?}",
            excerpt(text)
        ),
    }
}
