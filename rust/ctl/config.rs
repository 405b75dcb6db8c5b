// SPDX-License-Identifier: GPL-2.0

//! The configuration file: the links and the fabric to restore.

use std::{
    collections::BTreeMap,
    fmt,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure, Context, Result};
use serde::Serialize;

use crate::{
    netfile::Hosts,
    profile::Profile,
    text::{self, excerpt, Place},
    topology::{is_name, MAX_NAME_LEN},
};

/// `IFNAMSIZ`, less the terminator.
const MAX_NETDEV_LEN: usize = 15;
/// A file with more lines that are not blank is something else.
const MAX_ENTRIES: usize = 10_000;

#[derive(Serialize)]
#[serde(tag = "entry", rename_all = "lowercase")]
pub enum Entry {
    Link(Link),
    Fabric {
        file: PathBuf,
        #[serde(flatten)]
        hosts: Hosts,
        #[serde(skip_serializing_if = "Option::is_none")]
        slowdown: Option<NonZeroU32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        like: Option<Profile>,
    },
}

/// The arguments of `rdma link add`, and a profile.
#[derive(Serialize)]
pub struct Link {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: LinkType,
    pub netdev: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub like: Option<Profile>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkType {
    Rxe,
    Softib,
}

/// The `KEYWORD VALUE` pairs at the end of a line.
struct Options<'a>(BTreeMap<&'static str, &'a str>);

/// Each line that is not blank, with its entry or its fault.
pub fn read(path: &Path) -> Result<Vec<(Place, Result<Entry>)>> {
    let folder = path.parent().unwrap_or(path);
    let mut entries = Vec::new();
    for line in text::lines(path, text::open(path)?) {
        let (place, line) = line?;
        if let Some(entry) = parse(&line, folder).transpose() {
            ensure!(
                entries.len() < MAX_ENTRIES,
                place.error(format_args!(
                    "a configuration can have at most {MAX_ENTRIES} entries"
                ))
            );
            entries.push((place, entry));
        }
    }
    Ok(entries)
}

fn parse(line: &str, folder: &Path) -> Result<Option<Entry>> {
    ensure!(
        !line.contains('\0'),
        "this is not plain text: save the file as UTF-8"
    );
    let line = line.replace(char::is_whitespace, " ");
    let words = shlex::split(&line).context("a quotation mark or a backslash is left open")?;
    let Some((keyword, rest)) = words.split_first() else {
        return Ok(None);
    };
    match (keyword.to_lowercase().as_str(), rest) {
        ("link", [name, options @ ..]) => Ok(Some(Entry::Link(Link::parse(name, options, folder)?))),
        ("fabric", [file, options @ ..]) => {
            let (named, others): (Vec<_>, Vec<_>) = options
                .chunks(2)
                .partition(|pair| pair.len() == 2 && pair[0].eq_ignore_ascii_case("hca"));
            let others = others.concat();
            let options = Options::parse(&others, &["hcas", "hca", "slowdown", "like"])?;
            let count = |text: &str| text.parse().with_context(|| format!("hcas {:?} is no count", excerpt(text)));
            let divisor = |text: &str| text.parse().ok().with_context(|| format!("slowdown {:?} is no whole number from 1 on", excerpt(text)));
            Ok(Some(Entry::Fabric {
                file: folder.join(file),
                hosts: Hosts {
                    hcas: options.get("hcas").map(count).transpose()?,
                    hca: named.iter().map(|pair| pair[1].clone()).collect(),
                },
                slowdown: options.get("slowdown").map(divisor).transpose()?,
                like: options.profile(folder),
            }))
        }
        _ => bail!(
            "expected \"link NAME type rxe netdev NETDEV\", \"link NAME type softib\" or \"fabric FILE\", not {:?}",
            excerpt(&words.join(" "))
        ),
    }
}

impl<'a> Options<'a> {
    fn parse(words: &'a [String], keywords: &[&'static str]) -> Result<Self> {
        let mut options = BTreeMap::new();
        for pair in words.chunks(2) {
            let keyword = keywords
                .iter()
                .find(|keyword| keyword.eq_ignore_ascii_case(&pair[0]));
            let keyword = keyword.with_context(|| {
                format!(
                    "expected {}, not {:?}",
                    keywords.join(" or "),
                    excerpt(&pair[0])
                )
            })?;
            let value = pair
                .get(1)
                .with_context(|| format!("{keyword} needs a value"))?;
            ensure!(
                options.insert(*keyword, value.as_str()).is_none(),
                "{keyword} is given twice"
            );
        }
        Ok(Self(options))
    }

    fn get(&self, keyword: &str) -> Option<&'a str> {
        self.0.get(keyword).copied()
    }

    fn profile(&self, folder: &Path) -> Option<Profile> {
        let word = self.get("like")?;
        Some(Profile::named(Path::new(word), folder))
    }
}

impl Link {
    fn parse(name: &str, options: &[String], folder: &Path) -> Result<Self> {
        let options = Options::parse(options, &["type", "netdev", "like"])?;
        let kind = options
            .get("type")
            .context("\"type rxe\" or \"type softib\" is missing")?;
        Self::new(name, kind, options.get("netdev"), options.profile(folder))
    }

    pub fn new(
        name: &str,
        kind: &str,
        netdev: Option<&str>,
        like: Option<Profile>,
    ) -> Result<Self> {
        ensure!(
            is_name(name),
            "{:?} cannot name a link: use up to {MAX_NAME_LEN} letters, digits and -_.:+",
            excerpt(name)
        );
        let (kind, netdev) = match (kind.to_lowercase().as_str(), netdev) {
            ("rxe", netdev) => (
                LinkType::Rxe,
                netdev.context("type rxe needs \"netdev NETDEV\"")?,
            ),
            ("softib", netdev) => (LinkType::Softib, netdev.unwrap_or("lo")),
            _ => bail!("the type is rxe or softib, not {:?}", excerpt(kind)),
        };
        ensure!(
            (1..=MAX_NETDEV_LEN).contains(&netdev.len())
                && !netdev.contains(|each: char| each.is_control() || " /:".contains(each)),
            "{:?} cannot name a netdev: \"ip link\" lists them",
            excerpt(netdev)
        );
        Ok(Self {
            name: name.into(),
            kind,
            netdev: netdev.into(),
            like,
        })
    }
}

impl LinkType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rxe => "rxe",
            Self::Softib => "softib",
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let like = match self {
            Self::Link(Link {
                name,
                kind,
                netdev,
                like,
            }) => {
                write!(f, "link {name} type {} netdev {netdev}", kind.name())?;
                like
            }
            Self::Fabric {
                file,
                hosts,
                slowdown,
                like,
            } => {
                write!(f, "fabric {file:?}")?;
                hosts
                    .hcas
                    .map_or(Ok(()), |hcas| write!(f, " hcas {hcas}"))?;
                hosts
                    .hca
                    .iter()
                    .try_for_each(|name| write!(f, " hca {name:?}"))?;
                slowdown.map_or(Ok(()), |divisor| write!(f, " slowdown {divisor}"))?;
                like
            }
        };
        like.iter().try_for_each(|like| write!(f, " like {like}"))
    }
}
