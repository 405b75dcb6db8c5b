// SPDX-License-Identifier: GPL-2.0

//! The multicast groups that an HCA's queue pairs are attached to.

use kernel::{prelude::*, sync::rcu};

use super::qp::Qp;
use crate::{
    proto::wire::Gid,
    sys::{
        net::{Membership, NetDevice},
        owner::{Handle, Use},
        rcu_list::{new_rcu_list, RcuList},
    },
};

pub(super) const MAX_ATTACHMENTS: u32 = 8192;

#[pin_data]
pub(super) struct Groups {
    #[pin]
    attachments: RcuList<Attachment>,
}

struct Attachment {
    membership: Membership,
    number: u32,
    qp: Handle<Qp>,
}

impl Attachment {
    fn is(&self, group: &Gid, number: u32) -> bool {
        self.membership.group() == group && self.number == number
    }
}

impl Groups {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { attachments <- new_rcu_list!((), c"softib_groups") })
    }

    /// Attaches the queue pair with that number, unless it is attached already.
    pub(super) fn attach(
        &self,
        netdev: &NetDevice,
        group: Gid,
        number: u32,
        qp: Handle<Qp>,
    ) -> Result {
        let mut attachments = self.attachments.lock();
        if attachments
            .iter()
            .any(|attachment| attachment.is(&group, number))
        {
            return Ok(());
        }
        if attachments.iter().count() >= MAX_ATTACHMENTS as usize {
            return Err(ENOMEM);
        }
        attachments.push(Attachment {
            membership: Membership::join(netdev, group)?,
            number,
            qp,
        })
    }

    pub(super) fn detach(&self, group: Gid, number: u32) -> Result {
        let unlinked = self
            .attachments
            .lock()
            .remove(|attachment| attachment.is(&group, number));
        unlinked.map(drop).ok_or(EINVAL)
    }

    pub(super) fn members<'a>(
        &'a self,
        group: Gid,
        rcu: &'a rcu::Guard,
    ) -> impl Iterator<Item = Use<Qp>> + 'a {
        let attachments = self.attachments.iter(rcu);
        attachments
            .filter(move |attachment| *attachment.membership.group() == group)
            .filter_map(|attachment| attachment.qp.get())
    }
}
