// SPDX-License-Identifier: GPL-2.0

//! Regions for fast registration, whose key a work request makes valid.

use crate::{
    proto::transport::{Access, Fault, Grant},
    sys::region::Region,
};

pub(in crate::driver) struct Fast {
    domain: u64,
    region: Region,
    state: State,
}

enum State {
    Free,
    Valid(Grant),
    /// Still to be invalidated under this key, but its pages have been replaced. Clients map first,
    /// and then post the invalidation and the next registration together.
    Remapped(u32),
}

impl Fast {
    pub(super) fn new(domain: u64, region: Region) -> Self {
        Self {
            domain,
            region,
            state: State::Free,
        }
    }

    /// What the key allows, and in which memory.
    pub(super) fn valid(&self) -> Result<(&Grant, &Region), Fault> {
        match &self.state {
            State::Valid(grant) => Ok((grant, &self.region)),
            _ => Err(Fault::Denied),
        }
    }

    /// Ends all access, so that the pages can be replaced.
    pub(super) fn unmap(&mut self) -> &mut Region {
        if let State::Valid(grant) = self.state {
            self.state = State::Remapped(grant.key);
        }
        &mut self.region
    }

    pub(super) fn register(&mut self, grant: Grant) -> Result<(), Fault> {
        if grant.domain != self.domain
            || grant.access.contains(Access::PERSIST)
            || !matches!(self.state, State::Free)
        {
            return Err(Fault::Denied);
        }
        self.state = State::Valid(grant);
        Ok(())
    }

    pub(super) fn invalidate(&mut self, domain: u64, key: u32) -> Result<(), Fault> {
        let current = match self.state {
            State::Free => key,
            State::Valid(Grant { key, .. }) | State::Remapped(key) => key,
        };
        if (domain, key) != (self.domain, current) {
            return Err(Fault::Denied);
        }
        self.state = State::Free;
        Ok(())
    }
}
