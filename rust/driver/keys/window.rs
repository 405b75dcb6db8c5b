// SPDX-License-Identifier: GPL-2.0

//! Memory windows: a peer's key to part of a region.

use kernel::sync::atomic::Relaxed;

use super::{Fixed, KeyTable, Keyed, TAG_BITS};
use crate::{
    proto::transport::{Bind, Fault, Grant},
    sys::{owner::Handle, verbs::WindowKind},
};

pub(in crate::driver) struct Window {
    domain: u64,
    kind: WindowKind,
    binding: Option<Binding>,
}

/// It is counted in the `windows` of its region.
pub(super) struct Binding {
    pub(super) grant: Grant,
    /// Where in the region the window starts.
    pub(super) offset: u64,
    region: Handle<Keyed>,
    qp: u32,
}

impl Window {
    pub(super) fn new(domain: u64, kind: WindowKind) -> Self {
        Self {
            domain,
            kind,
            binding: None,
        }
    }

    /// The binding, if the peer of queue pair `qp` may use it.
    pub(super) fn binding_for(&self, qp: u32) -> Result<&Binding, Fault> {
        let usable = |binding: &&Binding| self.kind == WindowKind::Type1 || binding.qp == qp;
        self.binding.as_ref().filter(usable).ok_or(Fault::Denied)
    }

    pub(super) fn bind(
        &mut self,
        table: &KeyTable,
        domain: u64,
        qp: u32,
        bind: &Bind,
    ) -> Result<(), Fault> {
        let allowed = match self.kind {
            WindowKind::Type1 => !bind.zero_based,
            WindowKind::Type2 => self.binding.is_none() && bind.len != 0,
        };
        if !allowed || domain != self.domain {
            return Err(Fault::Denied);
        }
        if bind.len == 0 {
            self.binding = None;
            return Ok(());
        }

        let tag = (1 << TAG_BITS) - 1;
        let key = (bind.window_key & !tag) | (bind.new_key & tag);
        let region = table
            .find(bind.region_key >> TAG_BITS, |handle| Some(handle.clone()))
            .ok_or(Fault::Denied)?;
        let (grant, offset) = with_fixed(&region, |fixed| {
            let window = fixed.grant.window(domain, bind, key)?;
            fixed.windows.add(1, Relaxed);
            Ok(window)
        })?;
        self.binding = Some(Binding {
            grant,
            offset,
            region,
            qp,
        });
        Ok(())
    }

    /// Unbinds a window of type 2. `peer_of` is the queue pair whose peer asks for that.
    pub(super) fn invalidate(
        &mut self,
        domain: u64,
        key: u32,
        peer_of: Option<u32>,
    ) -> Result<(), Fault> {
        let binding = match peer_of {
            Some(qp) => Some(self.binding_for(qp)?),
            None => self.binding.as_ref(),
        };
        let matches = binding.is_none_or(|binding| binding.grant.key == key);
        if !matches || domain != self.domain || self.kind == WindowKind::Type1 {
            return Err(Fault::Denied);
        }
        self.binding = None;
        Ok(())
    }
}

impl Binding {
    pub(super) fn with_region<R>(
        &self,
        action: impl FnOnce(&Fixed) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        with_fixed(&self.region, action)
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // A region that was deregistered while the window was being bound keeps no count.
        let _ = self.with_region(|fixed| Ok(fixed.windows.fetch_add(1u32.wrapping_neg(), Relaxed)));
    }
}

fn with_fixed<R>(
    region: &Handle<Keyed>,
    action: impl FnOnce(&Fixed) -> Result<R, Fault>,
) -> Result<R, Fault> {
    match region.get().as_deref() {
        Some(Keyed::Fixed(fixed)) => action(fixed),
        _ => Err(Fault::Denied),
    }
}
