// SPDX-License-Identifier: GPL-2.0

//! The reliable multi-packet protocol, with receivers that acknowledge whatever they like.

use softib::proto::wire::{
    administration::{path_record, rmpp::*, DATA_LEN, NODE_RECORD, PATH_RECORD, PORT_INFO_RECORD},
    mad::{self, method::GET_TABLE, Mad},
};
use softib_sim::{
    client::{request, table, take_mads, tell},
    Tree,
};

use super::pass_time;
use crate::input::Input;

/// One transaction of one client.
struct Receiver {
    query: Mad,
    table: Vec<u8>,
    /// The last segment that it has ever allowed.
    granted: u32,
    newest: u32,
}

impl Receiver {
    fn take(&mut self, segment: &Mad) {
        if segment.get(TYPE) == ABORT {
            return;
        }
        let (number, segments) = (
            segment.get(SEGMENT),
            self.table.len().div_ceil(DATA_LEN) as u32,
        );
        assert_eq!((segment.get(TYPE), segment.get(mad::STATUS)), (DATA, 0));
        assert!(
            (1..=self.granted.min(segments)).contains(&number),
            "segment {number} was not asked for"
        );
        assert_eq!(
            (segment.get(FIRST), segment.get(LAST)),
            (number == 1, number == segments)
        );
        let mut expected = self.table[(number as usize - 1) * DATA_LEN..].to_vec();
        expected.resize(DATA_LEN, 0);
        assert_eq!(segment.template().record, expected);
        self.newest = number;
    }

    fn control(&mut self, input: &mut Input<'_>) -> Mad {
        let mut control = self.query;
        let segment = input
            .near(self.newest)
            .wrapping_sub(input.pick(&[0, 0, 0, 1, 5]));
        let window_end = segment.wrapping_add(input.mostly_among(&[1, 0, 3, 1000]));
        control.set(ACTIVE, true);
        control.set(TYPE, input.mostly(ACK));
        control.set(SEGMENT, segment);
        control.set(WINDOW_END, window_end);
        if control.get(TYPE) == ACK {
            self.granted = self.granted.max(window_end);
        }
        control
    }
}

/// Each segment has the right bytes and lies in a window that was granted, and every transfer ends.
pub fn tables(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let Tree { mut net, hosts, .. } = Tree::settled();
    let mut from_first = [0; path_record::LEN];
    path_record::SGID.set(&mut from_first, net.port(hosts[0]).gid());
    let queries = [
        request(GET_TABLE, NODE_RECORD, 0, &[]),
        request(GET_TABLE, PORT_INFO_RECORD, 0, &[]),
        request(GET_TABLE, PATH_RECORD, path_record::SGID.bit, &from_first),
    ];
    // All clients use the same transactions.
    let mut receivers = hosts.map(|host| {
        [0, 1, 2].map(|transaction| {
            let mut query = queries[transaction];
            query.set(mad::TRANSACTION, transaction as u64);
            Receiver {
                query,
                table: table(&mut net, host, query).concat(),
                granted: 1,
                newest: 0,
            }
        })
    });
    while input.has_more() {
        let client = input.index(hosts.len());
        let receiver = &mut receivers[client][input.index(queries.len())];
        let arrived = match input.up_to(7) {
            0 => tell(&mut net, hosts[client], receiver.query),
            1..=6 => tell(&mut net, hosts[client], receiver.control(input)),
            _ => {
                pass_time(&mut net, input);
                take_mads(&mut net, hosts[client])
            }
        };
        for segment in arrived {
            receivers[client][segment.get(mad::TRANSACTION) as usize].take(&segment);
        }
    }
    net.settle();
    net.hosts.mads.clear();
    let Receiver {
        query,
        table: whole,
        ..
    } = &receivers[0][0];
    assert_eq!(&table(&mut net, hosts[0], *query).concat(), whole);
}
