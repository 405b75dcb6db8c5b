// SPDX-License-Identifier: GPL-2.0

//! The multicast groups that an HCA's QPs are attached to.

use kernel::{
    c_str,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::rcu,
};

use super::HostedQp;
use crate::{
    driver::failures::kernel_error,
    proto::{
        limits::Limits,
        reason::{Attribute, Reason},
        wire::Gid,
    },
    sys::{
        net::{Membership, NetDevice},
        owner::{Handle, Use},
        rcu_list::{new_rcu_list, RcuList},
        reclaim::Reclaimer,
    },
};

/// The multicast groups of one HCA.
///
/// The mutex of `groups` is held around any change of a group's members. IPoIB takes it under the
/// RTNL lock, so no [`Membership`] may begin or end under it.
#[pin_data]
pub(crate) struct Groups<Q: HostedQp> {
    /// The groups, and for RoCE their IGMP or MLD memberships. In the fabric, clients join through
    /// the SA instead.
    #[pin]
    groups: RcuList<Group<Q>, RBTree<Gid, Membership>>,
}

struct Group<Q: HostedQp> {
    gid: Gid,
    members: Pin<KBox<RcuList<Member<Q>>>>,
}

struct Member<Q> {
    number: u32,
    qp: Handle<Q>,
}

impl<Q: HostedQp> Group<Q> {
    fn add(&self, member: Member<Q>, limits: &Limits) -> Result<(), Reason> {
        let mut members = self.members.lock();
        if members.iter().any(|other| other.number == member.number) {
            return Ok(());
        }
        Attribute::MaxMcastQpAttach.admit(members.iter().count(), limits.max_mcast_qp_attach)?;
        members.push(member).map_err(kernel_error)
    }
}

impl<Q: HostedQp> Groups<Q> {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { groups <- new_rcu_list!(RBTree::new(), c_str!("softib_groups")) })
    }

    /// Attaches the QP `number` to the group `gid`, unless it is attached already (IBA 11.3.1).
    pub(crate) fn attach(
        &self,
        netdev: Option<&NetDevice>,
        gid: Gid,
        number: u32,
        qp: Handle<Q>,
        limits: &Limits,
    ) -> Result<(), Reason> {
        Attribute::MaxMcastGrp.require(limits.max_mcast_grp != 0)?;
        let member = Member { number, qp };
        // The kernel counts joins, so one that turns out to be needless changes nothing.
        let join =
            |netdev| RBTreeNode::new(gid, Membership::join(netdev, gid)?, GFP_KERNEL_ACCOUNT);
        let membership = netdev.map(join).transpose().map_err(kernel_error)?;
        let mut groups = self.groups.lock();
        if let Some(group) = groups.iter().find(|group| group.gid == gid) {
            return group.add(member, limits);
        }
        Attribute::MaxMcastGrp.admit(groups.iter().count(), limits.max_mcast_grp)?;
        let members = new_rcu_list!((), c_str!("softib_members"));
        let members = KBox::pin_init(members, GFP_KERNEL_ACCOUNT).map_err(kernel_error)?;
        let group = Group { gid, members };
        group.add(member, limits)?;
        groups.push(group).map_err(kernel_error)?;
        if let Some(membership) = membership {
            groups.insert(membership);
        }
        Ok(())
    }

    pub(crate) fn detach(
        &self,
        gid: Gid,
        number: u32,
        reclaimer: &Reclaimer,
    ) -> Result<(), Reason> {
        // The membership is declared before the guard, so that it ends after the mutex is released.
        let _membership;
        let mut groups = self.groups.lock();
        let group = groups
            .iter()
            .find(|group| group.gid == gid)
            .ok_or(Reason::NotAttached)?;
        let mut members = group.members.lock();
        if members.iter().map(|member| member.number).eq([number]) {
            drop(members);
            _membership = groups.remove_node(&gid);
            let group = groups.remove(|group| group.gid == gid);
            group.ok_or(Reason::NotAttached)?.retire(reclaimer);
        } else {
            let member = members.remove(|member| member.number == number);
            member.ok_or(Reason::NotAttached)?.retire(reclaimer);
        }
        Ok(())
    }

    pub(crate) fn members<'a>(
        &'a self,
        gid: Gid,
        rcu: &'a rcu::Guard,
    ) -> Option<impl Iterator<Item = Use<Q>> + 'a> {
        let group = self.groups.iter(rcu).find(|group| group.gid == gid)?;
        Some(group.members.iter(rcu).filter_map(|member| member.qp.get()))
    }
}
