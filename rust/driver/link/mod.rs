// SPDX-License-Identifier: GPL-2.0

//! The interface between QPs and the link layers, RoCE and the fabric, with the trains, buffers
//! and egress queues that they share with the QPs.
//!
//! A QP resolves an address to a [`Path`] and that to a [`Route`], and hands the route a [`Train`]
//! of packets. The link delivers the train at the far end through the traits in `host.rs`.

mod buffers;
mod egress;
mod host;
mod interface;
mod rx_train;
mod tx_train;

pub(crate) use buffers::Buffers;
pub(crate) use egress::{Applicant, Denial, Egress, EgressQueue, Ticket, Turn};
pub(crate) use host::{Directory, Endpoint, Host, Recipient, Target};
pub(crate) use interface::{ports, BitRates, Link, LinkAttr, Path, Route};
pub(crate) use rx_train::{Ingress, RxTrain};
pub(crate) use tx_train::{Train, TxTrain};
