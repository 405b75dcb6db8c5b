// SPDX-License-Identifier: GPL-2.0

//! Changes to configfs, which need none of the host's programs.

use std::{fs, io, path::Path};

use anyhow::{Context, Result};

pub fn write(attribute: &Path, text: &str) -> Result<()> {
    let item = attribute.parent().map_or(Ok(()), fs::create_dir_all);
    item.and_then(|()| fs::write(attribute, text))
        .with_context(|| format!("cannot write {text:?} to {}", attribute.display()))
}

pub fn remove(item: &Path) -> Result<()> {
    remove_folders(item).with_context(|| format!("cannot remove {}", item.display()))
}

/// The files of an item cannot be unlinked, and go with it.
fn remove_folders(item: &Path) -> io::Result<()> {
    let entries: Vec<_> = fs::read_dir(item)?.collect::<io::Result<_>>()?;
    for entry in entries {
        if entry.file_type()?.is_dir() {
            remove_folders(&entry.path())?;
        }
    }
    fs::remove_dir(item)
}
