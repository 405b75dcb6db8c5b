// SPDX-License-Identifier: GPL-2.0

//! The IBA transport layer of one QP, for RC, UC and UD: the requester and completer in [`Sender`],
//! and the [`Responder`].
//!
//! Each of these three tasks works in steps. A step handles at most a budget of packets, reaches
//! the rest of the system through the traits in [`context`], and says what should happen next.
//! Comments cite the InfiniBand Architecture specification, volume 1, as "IBA".

mod access;
mod attributes;
mod bdp;
mod completer;
pub mod context;
mod early_resend;
mod ecn;
mod execute;
mod gso;
mod inbound;
mod migration;
mod outbound;
mod receive;
mod requester;
mod resources;
mod responder;
mod response;
mod sender;
mod sge;
mod status;
mod strided;
mod timeouts;
mod uc;
mod ud;
mod window;
mod work;
mod wqes;

pub use access::{Access, AccessError, Protection};
pub use attributes::{Mtu, QpAttributes, QpState, Service};
pub use inbound::Inbound;
pub use migration::{Migration, Via};
pub use outbound::Outbound;
pub use resources::ResponderResources;
pub use responder::Responder;
pub use sender::{Progress, Sender};
pub use sge::{encode_sge, SgeList, SGE_LEN};
pub use status::{Cause, WcStatus};
pub use strided::{Frames, Strided};
pub use window::{BASE_WINDOW, MAX_READ_PACKETS, MAX_WINDOW};
pub use work::{
    Bind, Data, LocalOp, Operation, QpEvent, RecvWr, SendWr, UdDestination, UdLink, UdOrigin,
    UdSource, WcOpcode, WorkCompletion,
};
pub use wqes::SendLimits;

use super::time::Instant;

/// Bytes in the longest message.
pub const MAX_MESSAGE_LEN: u32 = 1 << 31;
/// Bytes of inline data in the longest send WQE.
pub const MAX_INLINE: u32 = 512;

/// What a task needs after one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Step {
    /// The budget ran out, so the task should run again without waiting for anything.
    pub more: bool,
    /// When a timer is due. For a [`Sender`], the completer runs then, and after it the requester.
    pub deadline: Option<Instant>,
}
