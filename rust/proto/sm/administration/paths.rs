// SPDX-License-Identifier: GPL-2.0

//! PathRecord queries (IBA 15.2.5.16).
//!
//! softib gives one path for each pair of end ports, whatever NumbPath and the LMC, and one path to
//! each multicast group.

use core::ops::Range;

use super::{
    records::{just, Table},
    Groups, Query,
};
use crate::proto::{
    list::Lists,
    sm::{
        map::{CableEnd, Port},
        PACKET_LIFETIME,
    },
    wire::{
        administration::{member_record, path_record::*},
        mad::{Refused, MAX_HOPS},
        shares_partition,
        subnet::port_info,
        Component, Gid, Lid, Rate, DEFAULT_PKEY, FULL_MEMBER,
    },
};

/// The codes of the greatest MTU and rate that every port of a set allows.
#[derive(Clone, Copy)]
pub(super) struct Bottleneck {
    pub(super) mtu: u8,
    pub(super) rate: u8,
}

impl Bottleneck {
    pub(super) fn of(port: &Port) -> Self {
        Self {
            mtu: port.get(port_info::NEIGHBOUR_MTU),
            rate: Rate::of(&port.info).code(),
        }
    }

    pub(super) fn and(self, port: &Port) -> Self {
        let other = Self::of(port);
        Self {
            mtu: self.mtu.min(other.mtu),
            rate: core::cmp::min_by_key(self.rate, other.rate, |&code| RATE.rank(code)),
        }
    }
}

impl<L: Lists> Query<'_, L> {
    /// Answers a query for PathRecords. A multicast DGID asks for the path to that group.
    pub(super) fn paths(&self, groups: &Groups<L>, table: &mut Table<L>) -> Result<(), Refused> {
        if let Some(gid) = DGID.given(self.template).filter(Gid::is_multicast) {
            let path = groups.record(gid).and_then(|it| self.path_to_group(&it));
            return path.map_or(Ok(()), |record| table.add(&record));
        }
        let (sources, destinations) = (self.ends(SGID, SLID), self.ends(DGID, DLID));
        // Refuse too large a query before the search, which could be long and find nothing.
        if sources.len().saturating_mul(destinations.len()) > table.max_len / LEN {
            return Err(Refused::NoResources);
        }
        for from in sources {
            for record in destinations.clone().filter_map(|to| self.path(from, to)) {
                table.add(&record)?;
            }
        }
        Ok(())
    }

    /// Returns the end ports that match the query's GID and LID for one end of the path.
    fn ends(&self, gid: Component<Gid>, lid: Component<Lid>) -> Range<usize> {
        let by_lid = self.candidates(lid);
        match gid.given(self.template) {
            Some(gid) => just(
                self.map
                    .by_gid(self.subnet, gid)
                    .filter(|end_port| by_lid.contains(end_port)),
            ),
            None => by_lid,
        }
    }

    /// Returns the PathRecord between two end ports, if one satisfies the query.
    ///
    /// The ports must share the partition of the query's P_Key. Without a P_Key, softib tries only
    /// the default partition. MTU, Rate and PacketLifeTime are the greatest that both the route and
    /// the query's selectors allow.
    fn path(&self, from: usize, to: usize) -> Option<[u8; LEN]> {
        let (template, mut record) = (self.template, [0; LEN]);
        let (source, destination) = (self.addressed(from)?, self.addressed(to)?);
        let is_shared = |&own: &u16| {
            destination
                .partitions()
                .any(|far| shares_partition(own, far))
        };
        let wanted = PKEY.given(template).unwrap_or(DEFAULT_PKEY) | FULL_MEMBER;
        let own = source
            .partitions()
            .filter(is_shared)
            .find(|own| own | FULL_MEMBER == wanted)?;
        PKEY.set(&mut record, PKEY.given(template).unwrap_or(own));

        for (end_port, gid, lid) in [(source, SGID, SLID), (destination, DGID, DLID)] {
            gid.set(
                &mut record,
                gid.given(template).unwrap_or(self.map.gid(end_port)),
            );
            lid.set(&mut record, lid.given(template).unwrap_or(end_port.lid));
        }
        // None of these components affects the route, so each is echoed from the query.
        for free in [
            SERVICE_HIGH,
            SERVICE_LOW,
            FLOW_LABEL,
            HOP_LIMIT,
            TRAFFIC_CLASS,
            QOS_CLASS,
            SL,
        ] {
            free.set(&mut record, free.given(template).unwrap_or(0));
        }
        REVERSIBLE.set(&mut record, true);
        let Bottleneck { mtu, rate } = self.bottleneck(from, to, DLID.get(&record))?;
        MTU.choose(template, mtu, &mut record)?;
        RATE.choose(template, rate, &mut record)?;
        // A packet for its own port spends no time in the subnet.
        let lifetime = if from == to { 0 } else { PACKET_LIFETIME };
        LIFETIME.choose(template, lifetime, &mut record)?;
        Some(record)
    }

    /// Follows the LFTs from one end port to another, which has `lid`, and returns the least MTU
    /// and rate on the way.
    fn bottleneck(&self, from: usize, to: usize, lid: Lid) -> Option<Bottleneck> {
        let mut least = Bottleneck::of(self.map.own_port(from)?).and(self.map.own_port(to)?);
        let mut end_port = from;
        // A route is no longer than the way by the root, and neither that nor an end is farther
        // from the SM port than a directed route reaches.
        for _ in 0..=4 * MAX_HOPS {
            if end_port == to {
                return Some(least);
            }
            let number = match self.map.end_ports.get(end_port)? {
                it if it.is_switch() => *self.routes.table(it).get(usize::from(lid.0))?,
                it => it.entered(),
            };
            let exit = self.map.port(CableEnd { end_port, number })?;
            least = least.and(exit).and(self.map.port(exit.peer?)?);
            end_port = exit.peer?.end_port;
        }
        None
    }

    /// Returns the PathRecord to a multicast group: the query's own record with the group's
    /// components, unless the two conflict.
    fn path_to_group(&self, group: &[u8; member_record::LEN]) -> Option<[u8; LEN]> {
        use member_record as member;
        let (template, pkey) = (self.template, member::PKEY.get(group));
        if PKEY
            .given(template)
            .is_some_and(|own| own | FULL_MEMBER != pkey)
            || self.ends(SGID, SLID).is_empty()
        {
            return None;
        }
        let mut record: [u8; LEN] = *template.record.first_chunk()?;
        DGID.set(&mut record, member::MGID.get(group));
        DLID.set(&mut record, member::MLID.get(group));
        PKEY.set(&mut record, pkey);
        PATHS.set(&mut record, 1);
        for (own, of_group) in [
            (SL, member::SL),
            (FLOW_LABEL, member::FLOW_LABEL),
            (HOP_LIMIT, member::HOP_LIMIT),
            (TRAFFIC_CLASS, member::TRAFFIC_CLASS),
        ] {
            let value = of_group.get(group);
            own.given(template)
                .is_none_or(|given| given == value)
                .then_some(())?;
            own.set(&mut record, value);
        }
        for (own, of_group) in [
            (MTU, member::MTU),
            (RATE, member::RATE),
            (LIFETIME, member::LIFETIME),
        ] {
            let code = of_group.value.get(group);
            own.allows(template, code).then_some(())?;
            own.set(&mut record, code);
        }
        Some(record)
    }
}
