// SPDX-License-Identifier: GPL-2.0

//! The values of options, as people type them.

use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Result};
use bytesize::ByteSize;
use nix::errno::Errno;
use softib::proto::{
    inject::{Opcodes, CERTAIN},
    reason::{Description, Reason},
    transport::WcStatus,
    wire::MULTICAST_QP,
};
use softibctl::units;

use crate::opcodes;

/// In decimal, or in hexadecimal after 0x, as perftest prints it.
fn number(text: &str) -> Option<u32> {
    match text.trim().to_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

fn as_constant(text: &str) -> String {
    text.trim().to_uppercase().replace('-', "_")
}

pub fn qp(text: &str) -> Result<u32> {
    number(text)
        .filter(|&qp| qp < MULTICAST_QP)
        .context("expected a number below 0xffffff, such as 17 or 0x11")
}

pub fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero(), "the time must be above zero");
    ensure!(
        u64::try_from(duration.as_nanos()).is_ok(),
        "that is too long"
    );
    Ok(duration)
}

/// In bits per second, or zero for no limit.
pub fn cable_rate(text: &str) -> Result<u64> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(0),
        false => units::rate(text),
    }
}

pub fn buffer_size(text: &str) -> Result<u32> {
    let size = text.parse::<ByteSize>().map_err(|error| anyhow!(error))?;
    ensure!(
        (ByteSize::kib(64)..=ByteSize::mib(256)).contains(&size),
        "the size must be from 64KiB to 256MiB"
    );
    Ok(size.0.try_into()?)
}

/// In billionths.
pub fn probability(text: &str) -> Result<u32> {
    let (digits, whole) = text
        .trim()
        .strip_suffix('%')
        .map_or((text, 1.0), |digits| (digits, 100.0));
    let share = digits.trim().parse::<f64>().map(|number| number / whole);
    let share = share
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .context("expected a number from 0 to 1, or from 0% to 100%")?;
    Ok((share * f64::from(CERTAIN)).round() as u32)
}

pub fn status(text: &str) -> Result<u32> {
    let name = |status: &WcStatus| status.name().to_string_lossy();
    let failures = || {
        WcStatus::ALL
            .iter()
            .filter(|&&status| status != WcStatus::Success)
    };
    let wanted = as_constant(text);
    let wanted = wanted
        .trim_start_matches("IBV_WC_")
        .trim_end_matches("_ERR");
    let found = failures().find(|&status| {
        number(text) == Some(*status as u32) || name(status).trim_end_matches("_ERR") == wanted
    });
    found.map(|&status| status as u32).with_context(|| {
        format!(
            "expected one of {}",
            failures().map(name).collect::<Vec<_>>().join(", ")
        )
    })
}

pub fn errno(text: &str) -> Result<u32> {
    let is_named = |&code: &u32| format!("{:?}", Errno::from_raw(code as i32)) == as_constant(text);
    number(text)
        .or_else(|| (1..512).find(is_named))
        .context("expected a name such as ENOMEM, or a number")
}

pub fn opcodes(text: &str) -> Result<Opcodes> {
    let mut all = Vec::new();
    for word in text.split(',') {
        let some = match number(word) {
            Some(code) => Vec::from_iter(u8::try_from(code)),
            None => opcodes::named(&as_constant(word)),
        };
        ensure!(!some.is_empty(), "{word:?} is no opcode: try send, write, read, atomic, ack, a name such as write-first, or a number below 256");
        all.extend(some);
    }
    Ok(all.into_iter().collect())
}

/// A reason's name, or its number in decimal or hexadecimal.
pub fn reason(text: &str) -> Result<&'static Description, &'static str> {
    let text = text.to_lowercase().replace('-', "_");
    let is_it = |entry: &&Description| {
        let (name, number) = (entry.name.to_string_lossy().into(), entry.number);
        [name, number.to_string(), format!("{number:#x}")].contains(&text)
    };
    Reason::ALL
        .iter()
        .find(is_it)
        .ok_or("there is no such reason: \"softibctl reasons\" lists them")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opcodes_by_kind_name_and_number() {
        let listed = |text| {
            (0..=u8::MAX)
                .filter(|&code| opcodes(text).unwrap().admits(code))
                .collect::<Vec<_>>()
        };
        assert_eq!(listed("ack"), [0x11]);
        assert_eq!(listed("Read"), [0x0c, 0x0d, 0x0e, 0x0f, 0x10]);
        assert_eq!(listed("atomic"), [0x12, 0x13, 0x14]);
        assert_eq!(listed("rdma-write-first"), [0x06, 0x26]);
        assert_eq!(listed("RC_SEND_MIDDLE, ud,0x1d"), [0x01, 0x1d, 0x64, 0x65]);
        for bad in ["", "sen", "256", "send,"] {
            assert!(opcodes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn names_in_each_spelling() {
        for text in ["IBV_WC_RETRY_EXC_ERR", "retry-exc", "Retry_Exc_Err", "12"] {
            assert_eq!(status(text).unwrap(), 12);
        }
        assert!(status("success").is_err() && status("3").is_err());
        assert_eq!(["einval", "22"].map(|text| errno(text).unwrap()), [22, 22]);
        assert_eq!(["17", "0x0011"].map(|text| qp(text).unwrap()), [17, 17]);
    }

    #[test]
    fn probabilities() {
        assert_eq!(
            ["0.01", "1%", "1e-2"].map(|text| probability(text).unwrap()),
            [CERTAIN / 100; 3]
        );
        for bad in ["2", "-0.1", "101%", "NaN", ""] {
            assert!(probability(bad).is_err(), "{bad}");
        }
    }
}
