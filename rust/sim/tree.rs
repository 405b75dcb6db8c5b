// SPDX-License-Identifier: GPL-2.0

//! A small fat tree with the embedded manager.

use softib::proto::fabric::{Kind, NodeId, PortId};

use crate::{Managed, Subnet};

/// Each leaf has an HCA on port 1, a stub on 2, and the spines on 3 and 4.
pub struct Tree {
    pub net: Managed,
    pub leaves: [NodeId; 3],
    pub hosts: [PortId; 3],
    pub stubs: [PortId; 3],
}

impl Default for Tree {
    fn default() -> Self {
        let mut net = Managed::default();
        let spines = [(); 2].map(|()| net.add(Kind::Switch, 3));
        let leaves = [(); 3].map(|()| net.add(Kind::Switch, 20));
        for (leaf, down) in leaves.into_iter().zip(1..) {
            for (spine, up) in spines.into_iter().zip(3..) {
                net.connect(leaf.port(up), spine.port(down));
            }
        }
        let hosts = leaves.map(|leaf| net.add_host(leaf.port(1)));
        let stubs = leaves.map(|leaf| add_stub(&mut net, leaf.port(2)));
        Self {
            net,
            leaves,
            hosts,
            stubs,
        }
    }
}

impl Tree {
    /// One that the manager has configured.
    pub fn settled() -> Self {
        let mut tree = Self::default();
        tree.net.settle();
        tree.net.hosts.events.clear();
        tree
    }
}

pub fn add_stub(net: &mut Subnet, to: PortId) -> PortId {
    let stub = net.add(Kind::Adapter, 1).port(1);
    net.connect(stub, to);
    stub
}
