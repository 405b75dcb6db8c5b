// SPDX-License-Identifier: GPL-2.0

//! The word that both ends of a tunnel know. No message repeats it.

use std::{fs::File, io::Read, path::Path};

use anyhow::{ensure, Context, Result};
use softibctl::text;

const RANDOM: &str = "/dev/urandom";

pub fn generate() -> Result<String> {
    let mut bytes = [0; 16];
    let filled = File::open(RANDOM).and_then(|mut file| file.read_exact(&mut bytes));
    filled.context(RANDOM)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

pub fn check(token: &str) -> Result<String> {
    ensure!(
        token.chars().all(|each| each.is_ascii_graphic()),
        "a token has only printable ASCII characters, and no spaces"
    );
    ensure!(
        (8..=32).contains(&token.len()),
        "a token has 8 to 32 characters, not {}",
        token.len()
    );
    Ok(token.into())
}

/// Reads a file that has the token, and otherwise only white space.
pub fn read(path: &Path) -> Result<String> {
    let mut token = None;
    for line in text::lines(path, text::open(path)?) {
        let (place, line) = line?;
        if !line.trim().is_empty() {
            ensure!(
                token.is_none(),
                place.error("expected nothing after the token")
            );
            token = Some(check(line.trim()).with_context(|| place.to_string())?);
        }
    }
    token.with_context(|| format!("{} has no token", text::name(path)))
}
