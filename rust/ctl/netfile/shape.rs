// SPDX-License-Identifier: GPL-2.0

//! The words `rate=` and `delay=` in the comment of a cable.
//!
//! A comment may say anything, so a word that cannot be used gets a warning, and never an error.

use softib::proto::fabric::Shape;

use super::comment::UNPLUGGED;
use crate::{text::excerpt, units};

/// Takes the words of a shape out of `words`, which are in lower case, and adds them to `shape`.
pub fn extract(words: Vec<String>, shape: &mut Shape, warnings: &mut Vec<String>) -> Vec<String> {
    let mut others = Vec::new();
    let mut rest = &words[..];
    let mut follows_remark = false;
    while let [word, after @ ..] = rest {
        let Some((key, value, len)) = setting(rest) else {
            follows_remark |= is_remark(word);
            others.push(word.clone());
            rest = after;
            continue;
        };
        let (field, parsed) = match key {
            "rate" => (&mut shape.rate, units::rate(&value)),
            _ => (&mut shape.delay_ns, units::delay(&value)),
        };
        let said = excerpt(&format!("{key}={value}"));
        let mut ignore = |cause: &str| warnings.push(format!("{said:?} is ignored: {cause}"));
        match parsed {
            _ if follows_remark => ignore("put it before the remark"),
            _ if *field != 0 => ignore(&format!("the line has given a {key} already")),
            Err(error) => ignore(&error.to_string()),
            Ok(number) => *field = number,
        }
        let taken;
        (taken, rest) = rest.split_at(len);
        if follows_remark {
            others.extend_from_slice(taken);
        }
    }
    others
}

/// The key and the value with which `words` start, however they are spaced, and how many words they are.
fn setting(words: &[String]) -> Option<(&'static str, String, usize)> {
    let first = words.first()?;
    let key = ["rate", "delay"]
        .into_iter()
        .find(|key| first.starts_with(key))?;
    let (mut text, mut len) = (first[key.len()..].to_owned(), 1);
    for next in &words[1..] {
        let goes_on = match &*text {
            "" => next.starts_with('='),
            "=" => !next.contains('='),
            text => {
                text.ends_with(|last: char| last.is_ascii_digit()) && units::is_unit(bare(next))
            }
        };
        if !goes_on {
            break;
        }
        text += next;
        len += 1;
    }
    Some((key, bare(text.strip_prefix('=')?).into(), len))
}

fn bare(word: &str) -> &str {
    word.trim_end_matches([',', ';'])
}

/// Whether neither `ibnetdiscover` nor `fabric dump` would write this word.
fn is_remark(word: &str) -> bool {
    !["lid", "lmc", UNPLUGGED].contains(&word)
        && !word.starts_with(|first: char| first.is_ascii_digit() || first == '?')
        && !word.contains('=')
}

/// The shape of a cable with these two ends, and whether they contradict each other.
pub fn meet(one: Shape, other: Shape) -> (Shape, bool) {
    let differ = |one, other| one != 0 && other != 0 && one != other;
    let rates = [one.rate, other.rate].into_iter().filter(|&rate| rate != 0);
    let shape = Shape {
        rate: rates.min().unwrap_or(0),
        delay_ns: one.delay_ns.max(other.delay_ns),
    };
    (
        shape,
        differ(one.rate, other.rate) || differ(one.delay_ns, other.delay_ns),
    )
}
