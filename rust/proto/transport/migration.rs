// SPDX-License-Identifier: GPL-2.0

//! Automatic path migration (IBA 17.2.8): a connected QP moves to its alternate path when its own
//! path fails, when it is told to, or when its peer has moved.
//!
//! A migration changes both sides of the QP, and a step has only one. So a step merely makes it
//! [due](Migration::Due), and the environment carries it out afterwards.

use super::{
    context::{QueuePair, Unconsumed},
    Inbound, QpAttributes, QpEvent,
};
use crate::proto::reason::{Attribute, Reason};

/// The migration state of a QP. The first three are numbered as in `enum ibv_mig_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    /// The QP will not migrate, and sets BTH:MigReq.
    Migrated = 0,
    /// The QP has an alternate path, and waits for a packet without MigReq, which shows that the
    /// peer has one too.
    Rearm = 1,
    /// The QP is ready to migrate.
    Armed = 2,
    /// The QP is armed, and has raised `PATH_MIG_ERR`. It does so only once.
    Refused = 3,
    /// The QP was armed, and is about to migrate.
    Due = 4,
}

/// The paths of its QP whose addresses a packet has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Via {
    /// The packet has come along the present path.
    pub primary: bool,
    /// The packet has come along the alternate path, and has that path's P_Key.
    pub alternate: bool,
}

impl Via {
    /// The way of every packet that the link lets through to a QP in [`Migration::Migrated`].
    pub const PRIMARY: Self = Self {
        primary: true,
        alternate: false,
    };
}

impl Migration {
    /// Returns the state with this number.
    pub fn from_code(code: u32) -> Option<Self> {
        use Migration::*;
        [Migrated, Rearm, Armed, Refused, Due]
            .get(code as usize)
            .copied()
    }

    /// Returns the state's number in `enum ibv_mig_state`.
    pub fn verbs_code(self) -> u32 {
        (self as u32).min(Self::Armed as u32)
    }

    /// Returns the state that follows a `modify_qp` with this `path_mig_state`. Only a QP that
    /// `has_alternate` can be armed, and only one that is armed can migrate.
    pub fn modified(self, code: u32, has_alternate: bool) -> Result<Self, Reason> {
        use Migration::*;
        match (self, Self::from_code(code)) {
            (Migrated, Some(Migrated)) => Ok(Migrated),
            (Armed | Refused | Due, Some(Migrated)) => Ok(Due),
            (_, Some(next @ (Rearm | Armed))) if has_alternate => Ok(next),
            _ => Err(Reason::InvalidValue {
                attribute: Attribute::PathMigState,
                value: code.into(),
            }),
        }
    }
}

/// Acts on BTH:MigReq of a packet for a QP that is not in [`Migration::Migrated`], and checks the
/// packet's path. A packet that causes a migration waits for it.
#[cold]
pub(super) fn admit(
    attributes: &QpAttributes,
    Inbound { header, via, .. }: &Inbound<'_>,
    ctx: &mut impl QueuePair,
) -> Result<(), Unconsumed> {
    use Migration::*;
    let is_peers = via.primary && attributes.admit_pkey(header.pkey, ctx).is_some();
    match ctx.migration() {
        Due => return Err(Unconsumed::Later),
        _ if !ctx.state().receives() => {}
        Rearm if is_peers && !header.mig_req => {
            ctx.change_migration(Rearm, Armed);
        }
        Armed | Refused if header.mig_req && via.alternate => {
            begin(ctx);
            return Err(Unconsumed::Later);
        }
        Armed | Refused if header.mig_req => {
            if ctx.change_migration(Armed, Refused) {
                ctx.raise(QpEvent::PathMigrationError);
            }
            return Err(Reason::NotAlternatePath.into());
        }
        _ => {}
    }
    match via.primary {
        true => Ok(()),
        false => Err(Reason::WrongSource.into()),
    }
}

/// Makes a migration due, if the QP is armed. Returns whether one is due now.
#[cold]
pub(super) fn begin(ctx: &mut impl QueuePair) -> bool {
    use Migration::*;
    // The other side may move the state on meanwhile, but only in this order.
    ctx.change_migration(Armed, Due) || ctx.change_migration(Refused, Due) || ctx.migration() == Due
}
