// SPDX-License-Identifier: GPL-2.0

//! Path records: one for each pair of ports that share a partition.

use core::ops::Range;

use super::{
    records::{just, Table},
    Query,
};
use crate::proto::{
    list::Lists,
    sm::{map::Port, PACKET_LIFETIME},
    wire::{
        administration::{path_record::*, rate},
        mad::Refused,
        shares_partition,
        subnet::port_info,
        Component, Gid, Lid, DEFAULT_PKEY, FULL_MEMBER,
    },
};

/// The code for the rate that a port reports.
fn rate(port: &Port) -> u8 {
    const WIDTH_1X: u8 = 1;
    const SDR: u8 = 1;
    const DDR: u8 = 2;
    match (
        port.get(port_info::WIDTH_ACTIVE),
        port.get(port_info::SPEED_ACTIVE),
    ) {
        (WIDTH_1X, SDR) => rate::GBPS_2_5,
        (WIDTH_1X, DDR) => rate::GBPS_5,
        (WIDTH_1X, _) | (_, SDR) => rate::GBPS_10,
        (_, DDR) => rate::GBPS_20,
        _ => rate::GBPS_40,
    }
}

impl<L: Lists> Query<'_, L> {
    pub(super) fn paths(&self, table: &mut Table<L>) -> Result<(), Refused> {
        let (sources, destinations) = (self.ends(SGID, SLID), self.ends(DGID, DLID));
        // Before the search, which could be long and find nothing.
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

    fn ends(&self, gid: Component<Gid>, lid: Component<Lid>) -> Range<usize> {
        let by_lid = self.candidates(lid);
        match gid.given(self.template) {
            Some(gid) => just(
                self.map
                    .by_gid(self.part, gid)
                    .filter(|station| by_lid.contains(station)),
            ),
            None => by_lid,
        }
    }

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

        for (station, gid, lid) in [(source, SGID, SLID), (destination, DGID, DLID)] {
            gid.set(
                &mut record,
                gid.given(template).unwrap_or(self.map.gid(station)),
            );
            lid.set(&mut record, lid.given(template).unwrap_or(station.lid));
        }
        // None of these makes a difference to a packet's way.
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
        let ports = [self.map.own_port(from)?, self.map.own_port(to)?];
        MTU.choose(
            template,
            &ports.map(|port| port.get(port_info::NEIGHBOUR_MTU)),
            &mut record,
        )?;
        RATE.choose(template, &ports.map(rate), &mut record)?;
        LIFETIME.choose(template, &[PACKET_LIFETIME], &mut record)?;
        Some(record)
    }
}
