// SPDX-License-Identifier: GPL-2.0

//! The subnet administrator (SA) of the embedded SM.
//!
//! A query sees only the requester's subnet, apart from multicast groups and services, which all
//! subnets share. softib departs from the specification's access rules in two ways. Records are not
//! filtered by the requester's partitions (IBA C15-0.1.21), and any SM_Key but zero makes a request
//! trusted.

mod groups;
mod paths;
mod records;
mod reports;
mod services;
mod tables;
mod transfers;

pub(super) use self::groups::Groups;
use self::{records::Table, reports::Reports, services::Services, transfers::Transfers};
use super::{
    map::{Map, Subnet},
    routes::Routes,
    SmContext, PACKET_LIFETIME,
};
use crate::proto::{
    list::{Lists, NoMemory},
    reason::Reason,
    time::Instant,
    wire::{
        administration::*,
        mad::{self, method, Attribute, Datagram, Mad, Refused},
        records::{
            guid_info, linear_table, link, multicast_table, pkey_table, service, sl_to_vl, sm_info,
            subscription, switch_info, vl_arbitration,
        },
        Template,
    },
};

pub(super) struct Administrator<L: Lists> {
    groups: Groups<L>,
    reports: Reports<L>,
    services: Services<L>,
    transfers: Transfers<L>,
}

/// An SA request, and who has made it.
struct Query<'a, L: Lists> {
    map: &'a Map<L>,
    routes: &'a Routes<L>,
    subnet: Subnet,
    now: Instant,
    /// The index of the requester's end port in the map.
    client: usize,
    /// The request has an SM_Key other than zero. The SM has no key to compare it with.
    is_trusted: bool,
    template: Template<'a>,
}

impl From<NoMemory> for Refused {
    fn from(_: NoMemory) -> Self {
        Self::NoResources
    }
}

impl<L: Lists> Administrator<L> {
    pub(super) fn new() -> Self {
        Self {
            groups: Groups::new(),
            reports: Reports::new(),
            services: Services::new(),
            transfers: Transfers::new(),
        }
    }

    pub(super) fn groups(&self) -> &Groups<L> {
        &self.groups
    }

    /// Returns a bit for each MFT block whose members have changed since the last call.
    pub(super) fn take_changed_blocks(&mut self) -> u32 {
        self.groups.take_changed_blocks()
    }

    /// Brings subscriptions and groups up to date with the `map` of a new sweep.
    pub(super) fn follow(&mut self, before: &Map<L>, map: &Map<L>) {
        self.reports.follow(before, map);
        self.groups.follow(map, &mut self.reports);
    }

    /// Forwards the Notice of a trap to its subscribers.
    pub(super) fn pass_on(&mut self, map: &Map<L>, subnet: Subnet, notice: &Attribute) {
        self.reports.pass_on(map, subnet, notice);
    }

    /// Sends the RMPP segments and the Reports that are due, and returns when to do so again.
    pub(super) fn send_due(&mut self, map: &Map<L>, ctx: &mut impl SmContext) -> Option<Instant> {
        Instant::earliest(
            self.transfers.send_due(ctx),
            self.reports.send_due(map, ctx),
        )
    }

    /// Serves an SA MAD, which the caller has already addressed back to its sender. Returns whether
    /// `datagram` has become a response to send.
    ///
    /// The response to a successful GetTable goes by RMPP instead. Every response has an SM_Key of
    /// zero (IBA C15-0.1.5).
    pub(super) fn serve(
        &mut self,
        map: &Map<L>,
        routes: &Routes<L>,
        subnet: Subnet,
        datagram: &mut Datagram,
        ctx: &mut impl SmContext,
    ) -> bool {
        let request = datagram.mad;
        if request.get(mad::METHOD) == method::REPORT_RESPONSE {
            self.reports.acknowledge(&request);
        }
        if self.transfers.take(subnet.sm_port, datagram) || !request.is_request() {
            return false;
        }
        let Some(client) = map.by_lid(subnet, datagram.route_headers.dlid) else {
            datagram.reverse();
            let slid = datagram.route_headers.slid.0;
            ctx.lose(datagram, Reason::UnmanagedSender { slid });
            return false;
        };
        let query = Query {
            map,
            routes,
            subnet,
            now: ctx.now(),
            client,
            is_trusted: request.get(SM_KEY) != 0,
            template: request.template(),
        };
        let answer = &mut datagram.mad;
        answer.clear_rmpp();
        answer.set(SM_KEY, 0);
        answer.set(STRIDE, 0);
        let outcome = self
            .answer(&query, &request, datagram.dest_qp, ctx)
            .and_then(|table| {
                datagram.mad.set(STRIDE, table.stride());
                match request.get(mad::METHOD) {
                    method::GET_TABLE => self
                        .transfers
                        .start(subnet.sm_port, datagram, table.bytes)
                        .map(|()| false),
                    _ => table
                        .only_record()
                        .map(|record| datagram.mad.set_records(record))
                        .map(|()| true),
                }
            });
        datagram.mad.respond(outcome.map(drop));
        outcome.unwrap_or(true)
    }

    /// Performs a request by its method and attribute, and returns the records of the response.
    fn answer(
        &mut self,
        query: &Query<'_, L>,
        request: &Mad,
        qp: u32,
        ctx: &mut impl SmContext,
    ) -> Result<Table<L>, Refused> {
        use method::*;
        if (
            request.get(mad::BASE_VERSION),
            request.get(mad::CLASS_VERSION),
        ) != (1, VERSION)
        {
            return Err(Refused::BadVersion);
        }
        let mut table = Table::new(match request.get(mad::METHOD) {
            GET_TABLE => self.transfers.room(),
            // Two records are enough to refuse a Get with ERR_TOO_MANY_RECORDS.
            _ => 2 * DATA_LEN,
        });
        let found = match (request.get(mad::METHOD), request.get(mad::ATTRIBUTE)) {
            (GET, CLASS_PORT_INFO) => table.add(&class_port_info()),
            (GET | GET_TABLE, NODE_RECORD) => query.nodes(&mut table),
            (GET | GET_TABLE, PORT_INFO_RECORD) => {
                query.ports(request.get(mad::MODIFIER), &mut table)
            }
            (GET | GET_TABLE, PATH_RECORD) => query.paths(&self.groups, &mut table),
            (GET | GET_TABLE, MEMBER_RECORD) => self.groups.list(query, &mut table),
            (GET | GET_TABLE, link::ID) => query.links(&mut table),
            (GET | GET_TABLE, sm_info::ID) => {
                query.managers(ctx.mail(|mailbox| mailbox.activity), &mut table)
            }
            (GET | GET_TABLE, guid_info::ID) => query.guids(&mut table),
            (GET | GET_TABLE, pkey_table::ID) => query.pkey_tables(&mut table),
            (GET | GET_TABLE, sl_to_vl::ID) => query.sl_to_vl_tables(&mut table),
            (GET | GET_TABLE, vl_arbitration::ID) => query.arbitration_tables(&mut table),
            (GET | GET_TABLE, switch_info::ID) => query.switches(&mut table),
            (GET | GET_TABLE, linear_table::ID) => query.linear_tables(&mut table),
            (GET | GET_TABLE, multicast_table::ID) => {
                query.multicast_tables(&self.groups, &mut table)
            }
            (GET | GET_TABLE, subscription::ID) => self.reports.list(query, &mut table),
            (GET | GET_TABLE, service::ID) => self.services.list(query, &mut table),
            (SET, service::ID) => table.add(&self.services.register(query)?),
            (DELETE, service::ID) => table.add(&self.services.unregister(query)?),
            (SET, MEMBER_RECORD) => table.add(&self.groups.join(query, &mut self.reports)?),
            (DELETE, MEMBER_RECORD) => table.add(&self.groups.leave(query, &mut self.reports)?),
            (SET, INFORM_INFO) => table.add(&self.reports.subscribe(query, qp)?),
            (GET | GET_TABLE | SET | DELETE, _) => Err(Refused::UnknownAttribute),
            _ => Err(Refused::UnknownMethod),
        };
        match found {
            Err(Refused::NoResources) if request.get(mad::METHOD) == GET => {
                Err(Refused::TooManyRecords)
            }
            _ => found.map(|()| table),
        }
    }
}

/// Returns the SA's ClassPortInfo.
fn class_port_info() -> [u8; class_info::LEN] {
    use class_info::*;
    let mut info = [0; LEN];
    BASE_VERSION.set(&mut info, 1);
    CLASS_VERSION.set(&mut info, VERSION);
    for capability in [
        MATCHES_CAPABILITIES,
        HAS_MULTICAST,
        HAS_MULTICAST_TOP,
        HAS_SEND_ONLY_MEMBERS,
    ] {
        capability.set(&mut info, true);
    }
    RESPONSE_TIME.set(&mut info, PACKET_LIFETIME);
    info
}
