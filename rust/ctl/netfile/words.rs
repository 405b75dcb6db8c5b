// SPDX-License-Identifier: GPL-2.0

//! Taking a line apart, from left to right.

use anyhow::{ensure, Context, Result};

use crate::text::excerpt;

/// No name is echoed at greater length. ibsim's whole lines are shorter.
const MAX_QUOTED_LEN: usize = 256;

/// What is left of a line.
#[derive(Clone, Copy)]
pub struct Words<'a>(pub &'a str);

impl<'a> Words<'a> {
    pub fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|next: char| !next.is_ascii_alphanumeric() && next != '-');
        let taken;
        (taken, self.0) = text.split_at(end.unwrap_or(text.len()));
        taken
    }

    pub fn skip(&mut self, prefix: char) -> bool {
        self.0
            .trim_start()
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    pub fn enclosed(&mut self, open: char, close: char) -> Result<Option<&'a str>> {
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

    pub fn quoted(&mut self, what: &str) -> Result<&'a str> {
        let text = self
            .enclosed('"', '"')?
            .filter(|text| !text.is_empty())
            .with_context(|| format!("expected {what} in double quotes"))?;
        ensure!(
            text.len() <= MAX_QUOTED_LEN,
            "{what} can have at most {MAX_QUOTED_LEN} bytes"
        );
        Ok(text)
    }

    /// Ends the line, and returns its comment. Anything before that gets a warning.
    pub fn comment(self, warnings: &mut Vec<String>) -> &'a str {
        let (rest, comment) = self.0.split_once('#').unwrap_or((self.0, ""));
        if !rest.trim().is_empty() {
            warnings.push(format!("{:?} is ignored", excerpt(rest)));
        }
        comment.trim()
    }
}

/// A number as C writes it: hexadecimal after `0x`, octal after `0`, and else decimal.
pub fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let text = text.trim().to_lowercase();
    let (digits, radix) = match text.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None if text.starts_with('0') => (&*text, 8),
        None => (&*text, 10),
    };
    u64::from_str_radix(digits, radix).ok()?.try_into().ok()
}
