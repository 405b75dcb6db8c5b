// SPDX-License-Identifier: GPL-2.0

//! Rates and delays in the units of `tc`, with messages for those that are wrong.

use anyhow::{anyhow, Result};
use softib::proto::fabric::{Shape, ShapeError};

/// In bits per second.
pub fn rate(text: &str) -> Result<u64> {
    Shape::parse_rate(text).map_err(|error| match error {
        ShapeError::Malformed => {
            anyhow!("a rate is like 100mbit, 2.5gbit or 10mbps (bytes), as in tc")
        }
        ShapeError::OutOfRange => anyhow!("a rate is from 1kbit to 2400gbit"),
    })
}

/// In nanoseconds.
pub fn delay(text: &str) -> Result<u64> {
    Shape::parse_delay(text).map_err(|error| match error {
        ShapeError::Malformed => anyhow!("a delay is like 5ms or 250us, as in tc"),
        ShapeError::OutOfRange => anyhow!("a delay is at most 1s"),
    })
}

/// Whether this is the unit of a rate or of a delay.
pub fn is_unit(word: &str) -> bool {
    let text = format!("1{word}");
    let readings = [Shape::parse_rate(&text), Shape::parse_delay(&text)];
    word.starts_with(char::is_alphabetic) && readings != [Err(ShapeError::Malformed); 2]
}
