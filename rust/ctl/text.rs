// SPDX-License-Identifier: GPL-2.0

//! Reading the files that users write, line by line.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
    rc::Rc,
};

use anyhow::{anyhow, ensure, Context, Error, Result};

const MAX_BYTES: u64 = 256 << 20;

/// A line of a file.
#[derive(Clone)]
pub struct Place {
    pub file: Rc<str>,
    pub line: usize,
}

impl Place {
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        anyhow!("{self}: {cause}")
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.file, self.line)
    }
}

/// The path `-` is standard input.
pub fn read(path: &Path) -> Result<String> {
    let source: io::Result<Box<dyn Read>> = match path == Path::new("-") {
        true => Ok(Box::new(io::stdin())),
        false => File::open(path).map(|file| Box::new(file) as _),
    };
    let mut bytes = Vec::new();
    let len = source.and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let len = len.with_context(|| format!("cannot read {}", name(path)))?;
    ensure!(
        len as u64 <= MAX_BYTES,
        "{} is larger than {} MiB",
        name(path),
        MAX_BYTES >> 20
    );
    ensure!(
        bytes.contains(&b'\n') || !bytes.trim_ascii_end().contains(&b'\r'),
        "{}, line 1: a carriage return ends no line: save the file with LF or CRLF",
        name(path)
    );
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn name(path: &Path) -> String {
    match path == Path::new("-") {
        true => "standard input".into(),
        false => path.display().to_string(),
    }
}

pub fn lines<'a>(path: &Path, text: &'a str) -> impl Iterator<Item = (Place, &'a str)> {
    let file = Rc::<str>::from(name(path));
    let places = (1..).map(move |line| Place {
        file: file.clone(),
        line,
    });
    places.zip(text.trim_start_matches('\u{feff}').lines())
}
