// SPDX-License-Identifier: GPL-2.0

//! The folder of a port, and what can be set on its cable.

use anyhow::{anyhow, bail, ensure, Context, Error, Result};
use nix::errno::Errno;
use softib::proto::{fabric::Shape, wire::Rate};
use softibctl::topology::{Cable, PortName, Settings};

use super::{errno_of, Fabric, Folder, Visit, NEWER_MODULE};

/// A visit to a port. The fields are dropped in this order, which is the one that configfs needs.
pub(super) struct PortVisit {
    pub port: Visit,
    pub node: Visit,
}

impl Folder {
    pub(super) fn cable(&self) -> Result<Option<Cable>> {
        let peer = self.read("peer")?;
        if peer.is_empty() {
            return Ok(None);
        }
        Ok(Some(Cable {
            peer: peer.parse()?,
            settings: self.settings()?,
        }))
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        Ok(Settings {
            plugged: self.is_set("plugged")?,
            rate: Rate::parse(&self.read("rate")?).context(NEWER_MODULE)?,
            shape: Shape::parse(&self.read_if_present("shape")?)
                .ok()
                .context(NEWER_MODULE)?,
        })
    }

    /// Writes only what differs, since a new rate retrains the link.
    pub(super) fn change_settings(&self, old: Settings, new: Settings) -> Result<()> {
        if new.rate != old.rate {
            self.write("rate", new.rate)?;
        }
        if new.shape != old.shape {
            self.require("shape", "timed cables")?;
            self.write("shape", new.shape)?;
        }
        if new.plugged != old.plugged {
            self.write("plugged", u8::from(new.plugged))?;
        }
        Ok(())
    }
}

impl PortVisit {
    /// Leaves the folders in place, for what would go with them.
    pub(super) fn keep(&mut self) {
        (self.port.made, self.node.made) = (false, false);
    }
}

fn explain(name: &PortName, error: Error) -> Error {
    match errno_of(&error) {
        Some(Errno::ERANGE) => anyhow!(
            "{} has no port {}: \"softibctl fabric show\" lists them",
            name.node,
            name.number
        ),
        Some(Errno::ENOTCONN) => anyhow!(no_cable(name)),
        _ => error,
    }
}

fn no_cable(name: &PortName) -> String {
    format!("{name} has no cable: \"softibctl fabric show\" lists them")
}

impl Fabric {
    /// The node with this name, or else that of the device with it.
    fn find(&self, name: &str) -> Result<Option<Visit>> {
        if let Some(visit) = Visit::node(name)? {
            return Ok(Some(visit));
        }
        let mut nodes = self.survey()?.nodes.into_iter();
        let renamed = nodes.find(|node| node.device.as_deref() == Some(name));
        renamed.map_or(Ok(None), |node| Visit::node(&node.name))
    }

    pub(super) fn visit_port(&self, name: &PortName) -> Result<PortVisit> {
        let Some(node) = self.find(&name.node)? else {
            bail!(
                "there is no node {}: \"softibctl fabric show\" lists them",
                name.node
            );
        };
        let port = node.folder.child(name.number).visit();
        Ok(PortVisit {
            port: port.map_err(|error| explain(name, error))?,
            node,
        })
    }

    pub fn plug(&self, name: &PortName, plugged: bool) -> Result<()> {
        let visit = self.visit_port(name)?;
        let written = visit.port.folder.write("plugged", u8::from(plugged));
        written.map_err(|error| explain(name, error))
    }

    /// Gives a cable or a tunnel the shape that `change` makes of its present one, and returns that.
    pub fn reshape(&self, name: &PortName, change: impl FnOnce(Shape) -> Shape) -> Result<Shape> {
        let visit = self.visit_port(name)?;
        let port = &visit.port.folder;
        ensure!(
            port.cable()?.is_some() || port.tunnel()?.is_some(),
            no_cable(name)
        );
        let old = port.settings()?;
        let shape = change(old.shape);
        port.change_settings(old, Settings { shape, ..old })?;
        Ok(shape)
    }
}
