// SPDX-License-Identifier: GPL-2.0

//! Reading the files that users write, line by line.

use std::{
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    rc::Rc,
};

use anyhow::{anyhow, Context, Error, Result};

const MAX_BYTES: usize = 256 << 20;
const MAX_LINE_LEN: usize = 64 << 10;
const MAX_WARNINGS: usize = 10;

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

/// What a file says in vain. Only the first few are kept.
#[derive(Default)]
pub struct Warnings {
    first: Vec<String>,
    count: usize,
}

impl Warnings {
    pub fn add(&mut self, place: &Place, warning: impl fmt::Display) {
        self.count += 1;
        if self.count <= MAX_WARNINGS {
            self.first.push(format!("{place}: {warning}"));
        }
    }

    pub fn print(&self) {
        for warning in &self.first {
            eprintln!("softibctl: warning: {warning}");
        }
        if self.count > MAX_WARNINGS {
            eprintln!("softibctl: warning: and {} more", self.count - MAX_WARNINGS);
        }
    }
}

/// The path `-` is standard input.
pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", name(path)))?;
    Ok(Box::new(BufReader::new(file)))
}

pub fn name(path: &Path) -> String {
    match path == Path::new("-") {
        true => "standard input".into(),
        false => path.display().to_string(),
    }
}

/// As much of a user's text as a message should repeat.
pub fn excerpt(text: &str) -> String {
    text.trim().chars().take(60).collect()
}

/// The lines of a file, which is never in memory whole. The caller stops at the first error.
pub fn lines(
    path: &Path,
    mut source: impl BufRead,
) -> impl Iterator<Item = Result<(Place, String)>> {
    let file = Rc::<str>::from(name(path));
    let (mut bytes, mut total) = (Vec::new(), 0);
    (1..).map_while(move |line| {
        let file = file.clone();
        bytes.clear();
        let mut limited = source.by_ref().take(MAX_LINE_LEN as u64 + 1);
        total += match limited.read_until(b'\n', &mut bytes) {
            Ok(0) => return None,
            Ok(len) => len,
            Err(error) => return Some(Err(anyhow!("cannot read {file}: {error}"))),
        };
        let place = Place { file, line };
        Some(match fault(&bytes, line == 1, total) {
            Some(fault) => Err(place.error(fault)),
            None => {
                let text = String::from_utf8_lossy(&bytes);
                Ok((
                    place,
                    text.trim_start_matches('\u{feff}')
                        .trim_end_matches(['\r', '\n'])
                        .into(),
                ))
            }
        })
    })
}

/// Why a file cannot be read, which has `total` bytes up to the end of `line`.
fn fault(line: &[u8], is_first: bool, total: usize) -> Option<String> {
    let is_utf16 = matches!(
        line,
        [0xff, 0xfe, ..]
            | [0xfe, 0xff, ..]
            | [1..=0x7f, 0, 1..=0x7f, 0, ..]
            | [0, 1..=0x7f, 0, 1..=0x7f, ..]
    );
    if is_first && is_utf16 {
        Some("this is UTF-16: save the file as UTF-8".into())
    } else if is_first && !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') {
        Some("a carriage return ends no line: save the file with LF or CRLF".into())
    } else if line.len() > MAX_LINE_LEN {
        Some(format!(
            "a line can have at most {} KiB",
            MAX_LINE_LEN >> 10
        ))
    } else {
        (total > MAX_BYTES).then(|| format!("a file can have at most {} MiB", MAX_BYTES >> 20))
    }
}
