// SPDX-License-Identifier: GPL-2.0

//! What both kinds of link share: bursts on their way out, and the inboxes that they end in.

mod buffers;
mod burst;
pub(super) mod delivery;
mod inbox;
mod lone;
mod outbox;
mod path;
mod reader;
mod transmitter;
mod way;

pub(super) use buffers::Buffers;
pub(super) use burst::Frames;
pub(super) use inbox::{Arrivals, Came, Run};
pub(super) use lone::Lone;
pub(super) use outbox::Outbox;
pub(super) use path::{Path, Wrapping};
pub(super) use reader::{Begun, Reader};
pub(super) use transmitter::Transmitter;
