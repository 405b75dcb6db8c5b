// SPDX-License-Identifier: GPL-2.0

//! Topology files.

use std::{collections::HashMap, io::Cursor, path::Path};

use softibctl::{
    netfile::{self, Hosts},
    topology::{is_name, view, Topology},
};

use crate::input::Input;

const FILE: &str = r#"hcas=1
switchguid=0xa00(a00)
Switch 36 "S-0a00" # "top "of" rack #1" enhanced port 0 lid 1 lmc 0
[1] "H-0b00"[2](b07) # "host one" lid 2 4xFDR rate=2.5mbit
[2][ext 5] "far away"[1](c01) w=4 # delay = 5 ms, unplugged

caguid=0xb00
Ca 2 "H-0b00" # "host one"
[2](b07) "S-0a00"[1]

Hca 1 "far away" # disabled
[1] "S-0a00"[2]
"#;

const PIECES: [&str; 25] = [
    "\n",
    "\r",
    "\"",
    "#",
    "\\",
    "\u{feff}",
    "é",
    "\u{1b}",
    "0",
    "254",
    "ffffffffffffffff",
    "hca0",
    "\nCa 9 \"hca0\"\n",
    "\nSwitch 1 \".\"\n",
    "\ncaguid=fffffffffffffffe\n",
    "\nRt 2 \"r\"\n",
    "\nvendid=0x2c9\ndevid=7\nextspeed=2\n",
    "\nmodule=\"m\"\n",
    "\n@[2] \"alias\"\n",
    " # lid 4 lmc 2",
    " 2xXDR",
    " # rate=",
    " delay=1s ",
    "1kbps",
    "\ninclude \"other\"\n",
];

/// Any bytes, or a good file after some edits.
fn text(input: &mut Input<'_>) -> String {
    let mut text = if input.one_in(8) {
        Vec::new()
    } else {
        FILE.into()
    };
    for _ in 0..=input.up_to(7) {
        let start = input.index(text.len() + 1);
        let end = text.len().min(start + input.pick(&[0, 0, 1, 4, 40]));
        let piece = match input.up_to(2) {
            0 => input.pick(&PIECES).as_bytes(),
            1 => input.bytes(255),
            _ => &[],
        };
        text.splice(start..end, piece.iter().copied());
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// No real file is opened: whatever `text` includes has the text `included`.
fn read(text: &str, included: &str) -> Result<Topology, String> {
    let top = Path::new("top");
    let reader = |path: &Path| {
        let text = if path == top { text } else { included };
        Ok(Box::new(Cursor::new(text.to_owned())) as _)
    };
    let read = netfile::read_with(top, &Hosts::default(), &reader);
    read.map(|(topology, _)| topology)
        .map_err(|error| format!("{error:#}"))
}

fn written(
    topology: &Topology,
    write: fn(&Topology, &mut dyn std::io::Write) -> std::io::Result<()>,
) -> String {
    let mut bytes = Vec::new();
    write(topology, &mut bytes).unwrap();
    let text = String::from_utf8(bytes).unwrap();
    assert!(
        !text.contains(|each: char| each.is_control() && !"\n\t".contains(each)),
        "{text:?}"
    );
    text
}

fn check_cables(topology: &Topology) {
    let nodes: HashMap<_, _> = topology
        .nodes
        .iter()
        .map(|node| (&node.name, node))
        .collect();
    assert_eq!(nodes.len(), topology.nodes.len(), "a name is used twice");
    for node in &topology.nodes {
        assert!(is_name(&node.name), "{:?}", node.name);
        for (&number, cable) in &node.cables {
            let back = &nodes[&cable.peer.node].cables[&cable.peer.number];
            assert!(
                number <= node.ports
                    && back.peer == node.port(number)
                    && back.settings == cable.settings
            );
        }
    }
}

/// A file is refused with its line, or else gives a sound fabric that survives being written and read again.
pub fn topologies(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let topology = match read(&text(input), &text(input)) {
        Ok(topology) => topology,
        Err(message) => {
            return assert!(
                message.contains(", line ") || message.contains("has no nodes"),
                "{message}"
            )
        }
    };
    check_cables(&topology);
    // Four lines open the graph, and one closes it.
    let statements = topology.nodes.len() + topology.census().cables;
    assert_eq!(
        written(&topology, view::write_dot).lines().count(),
        statements + 5
    );

    let dump = written(&topology, netfile::write_with_roles);
    let again = read(&dump, "").unwrap_or_else(|message| panic!("{message} in\n{dump}"));
    assert_eq!(
        written(&again, view::write_text),
        written(&topology, view::write_text)
    );
}
