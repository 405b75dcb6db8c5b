// SPDX-License-Identifier: GPL-2.0

//! `cdi`: a specification of the Container Device Interface.

use std::{fs, io::Write, path::Path};

use anyhow::{ensure, Context, Result};
use serde_json::{json, Value};

use crate::control;

const KIND: &str = "softib/rdma";
/// The oldest version that allows a name to start with a digit.
const VERSION: &str = "0.5.0";
const ALL: &str = "all";
const NODES: &str = "/dev/infiniband";

/// Its `uverbs` file. A device of another network namespace has none here.
fn verbs_node(device: &str) -> Option<String> {
    let mut classes = fs::read_dir("/sys/class/infiniband_verbs").ok()?.flatten();
    let is_own = |entry: &fs::DirEntry| {
        fs::read_to_string(entry.path().join("ibdev")).is_ok_and(|name| name.trim_end() == device)
    };
    let entry = classes.find(is_own)?;
    Some(format!("{NODES}/{}", entry.file_name().to_string_lossy()))
}

fn edits<'a>(paths: impl IntoIterator<Item = &'a String>) -> Value {
    let nodes: Vec<_> = paths
        .into_iter()
        .map(|path| json!({ "path": path }))
        .collect();
    json!({ "deviceNodes": nodes })
}

/// One bad name would make a runtime ignore the whole specification.
fn is_cdi_name(name: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric();
    let is_allowed = name.chars().all(|it| is_plain(it) || "_-.:".contains(it));
    is_allowed && name.starts_with(is_plain) && name.ends_with(is_plain) && name != ALL
}

fn specification() -> Result<Value> {
    let hcas = control::hcas()?.into_iter();
    let nodes: Vec<_> = hcas
        .filter_map(|hca| Some((verbs_node(&hca.name)?, hca.name)))
        .collect();
    ensure!(
        !nodes.is_empty(),
        "softib has no device here: add one with \"rdma link add\""
    );
    let manager = format!("{NODES}/rdma_cm");
    ensure!(
        Path::new(&manager).exists(),
        "{manager} is missing: run \"modprobe rdma_ucm\""
    );

    let mut devices = Vec::new();
    for (node, name) in &nodes {
        match is_cdi_name(name) {
            true => devices.push(json!({ "name": name, "containerEdits": edits([node]) })),
            false => eprintln!("softibctl: CDI does not allow the name {name:?}, so only {KIND}={ALL} has that device"),
        }
    }
    devices
        .push(json!({ "name": ALL, "containerEdits": edits(nodes.iter().map(|(node, _)| node)) }));
    Ok(json!({
        "cdiVersion": VERSION,
        "kind": KIND,
        "devices": devices,
        "containerEdits": edits([&manager]),
    }))
}

pub fn run(file: Option<&Path>, out: &mut impl Write) -> Result<()> {
    let text = format!("{:#}\n", specification()?);
    let Some(file) = file else {
        return Ok(out.write_all(text.as_bytes())?);
    };
    let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
    folder
        .and_then(|()| fs::write(file, text))
        .with_context(|| file.display().to_string())
}
