// SPDX-License-Identifier: GPL-2.0

//! Handing limits to the module, and reading them back, through the file `limits` of a node.

use anyhow::{anyhow, bail, ensure, Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use softib::proto::limits::Limits;
use softibctl::{profile::Profile, topology::MAX_NAME_LEN};

use super::{Fabric, Folder, NEWER_MODULE};

/// The node that holds limits for a moment. It is never turned on. The name is short, since it
/// shares the room for a link's name.
const CARRIER: &str = "+like";

impl Folder {
    pub(super) fn limits(&self) -> Result<Limits> {
        self.require("limits", "profiles")?;
        let limits = Limits::MOST.lowered(&self.read("limits")?);
        limits.map_err(|_| anyhow!(NEWER_MODULE))
    }
}

impl Fabric {
    pub fn open_for_limits() -> Result<Self> {
        Self::open().context("a profile needs configfs")
    }

    /// Reads a profile, and cuts it to what this module can do.
    pub fn fit(&self, profile: &Profile) -> Result<Limits> {
        let limits = profile.read()?;
        Ok(profile.fit(&limits, &self.with_carrier(Folder::limits)?))
    }

    pub fn limits_of(&self, device: &str) -> Result<Limits> {
        self.with_carrier(|carrier| {
            carrier.write("limits", device)?;
            carrier.limits()
        })
    }

    /// Calls `add` with what `rdma link add` takes as the name of a link `name` with these limits.
    pub fn lend(
        &self,
        limits: &Limits,
        name: &str,
        add: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        let most = MAX_NAME_LEN - CARRIER.len() - 1;
        ensure!(
            name.len() <= most,
            "with a profile, a link's name can have at most {most} characters"
        );
        self.with_carrier(|carrier| {
            carrier.write("limits", limits)?;
            add(&format!("{name}/{CARRIER}"))
        })
    }

    /// Lends a node with softib's own limits. One that a killed `softibctl` has left is taken over.
    fn with_carrier<R>(&self, action: impl FnOnce(&Folder) -> Result<R>) -> Result<R> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        let before = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let outcome = Folder::root().child(CARRIER).visit().and_then(|mut visit| {
            if visit.folder.is_set("enable")? {
                bail!("softibctl needs the name of the node {CARRIER} for itself");
            }
            visit.made = true;
            visit.folder.limits()?;
            visit.folder.write("limits", "")?;
            action(&visit.folder)
        });
        before.thread_set_mask()?;
        outcome
    }
}
