// SPDX-License-Identifier: GPL-2.0

//! Records failures, for `softibctl why`, `softibctl check` and the tracepoint.

mod check;
mod creator;
mod errno;
mod journal;
mod record;
mod transit;

pub(crate) use self::{
    check::{Check, Checks},
    creator::{Creator, Descendants},
    errno::{errno, errno_of, kernel_error},
    journal::Journal,
    record::{text, Record, Scene},
    transit::in_transit,
};
