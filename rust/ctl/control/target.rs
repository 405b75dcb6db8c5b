// SPDX-License-Identifier: GPL-2.0

//! What a capture or a fault rule is put on.

use anyhow::{bail, Context, Result};
use softibctl::topology::PortName;

use super::{uapi::SOFTIB_PORT_SHIFT, Control, Link};

/// A device, or a port of a switch.
pub struct Target {
    pub name: String,
    pub link: Link,
    /// The id of the HCA, or of the switch's node.
    pub(super) id: u32,
    switch_port: Option<u32>,
}

impl Target {
    /// Finds `DEV` or `SWITCH/PORT`, and opens a file for the tap.
    pub fn open(name: &str) -> Result<(Control, Self)> {
        if !name.contains('/') {
            let (control, hca) = Control::open_for(name)?;
            let target = Self {
                name: hca.name,
                link: hca.link,
                id: hca.id,
                switch_port: None,
            };
            return Ok((control, target));
        }
        let name: PortName = name.parse()?;
        let control = Control::require()?;
        let mut ports = control.cabled_ports()?.into_iter();
        let port = ports.find(|port| port.name == name).with_context(|| {
            format!("{name} is no switch port with a cable: \"softibctl fabric show\" lists them")
        })?;
        if !port.is_of_switch {
            let far_end = port
                .peer
                .map(|peer| format!(", or the cable's other end {peer}"));
            bail!(
                "{name} is no port of a switch: name a device{}",
                far_end.unwrap_or_default()
            );
        }
        let target = Self {
            name: name.to_string(),
            link: Link::InfiniBand,
            id: port.id.0,
            switch_port: Some(port.id.1),
        };
        Ok((control, target))
    }

    pub fn is_switch_port(&self) -> bool {
        self.switch_port.is_some()
    }

    /// What has gone if the tap has ended by itself.
    pub fn owner(&self) -> &'static str {
        match self.is_switch_port() {
            true => "switch",
            false => "device",
        }
    }

    /// Its part of a request's flags.
    pub(super) fn flags(&self) -> u32 {
        self.switch_port.unwrap_or(0) << SOFTIB_PORT_SHIFT
    }
}
