// SPDX-License-Identifier: GPL-2.0

//! How a verb fails. Every error passes through [`Driver::refuse`], which learns its cause.

use kernel::prelude::*;

use super::Driver;
use crate::sys::bindings;

/// Who has called a verb.
#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    /// The current process.
    User,
    /// A kernel client, with the name of its module if the core knows that.
    Kernel(Option<&'a CStr>),
}

/// The object that a verb acts on or creates something in, or else its caller.
pub(crate) enum Subject<'a, D: Driver> {
    Caller(Caller<'a>),
    Pd(&'a D::Pd),
    Qp(&'a D::Qp),
}

/// An argument of a verb.
#[derive(Clone, Copy)]
pub(crate) enum Argument {
    Access,
    Advice,
    Ah,
    AttrMask,
    CompVector,
    Cq,
    CreateFlags,
    InlineData,
    Iova,
    MaxNumSg,
    MrType,
    NumSge,
    Opcode,
    QpType,
    SrqType,
}

/// Why this layer refuses a verb, before or after the driver's part of it.
#[derive(Clone, Copy)]
pub(crate) enum Objection {
    /// The argument's value asks for something that [`Driver`] has no interface for.
    Unsupported(Argument, u64),
    /// The argument's value makes no sense.
    Invalid(Argument, u64),
    /// The argument's value is above the second number.
    Above(Argument, u64, u64),
    /// The memory for an MR could not be pinned or mirrored.
    CannotPin {
        address: u64,
        len: u64,
        access: u32,
        error: Error,
    },
    /// A function of the kernel has failed.
    Failed(Error),
}

impl Argument {
    /// Refuses the argument if there are `unsupported` bits in it.
    pub(super) fn reject(self, unsupported: u32) -> Result<(), Objection> {
        match unsupported {
            0 => Ok(()),
            bits => Err(Objection::Unsupported(self, bits.into())),
        }
    }

    /// Checks that the argument's `value` is not above `most`.
    pub(super) fn at_most(self, value: u32, most: u32) -> Result<(), Objection> {
        let objection = Objection::Above(self, value.into(), most.into());
        (value <= most).then_some(()).ok_or(objection)
    }
}

impl Caller<'_> {
    pub(crate) fn new(is_user: bool) -> Self {
        match is_user {
            true => Self::User,
            false => Self::Kernel(None),
        }
    }
}

/// Runs the body of the verb `name`, and lets the driver turn its refusal into an errno.
#[inline(always)]
pub(super) fn attempt<D: Driver, T>(
    driver: &D,
    name: &'static CStr,
    subject: Subject<'_, D>,
    body: impl FnOnce() -> Result<T, D::Refusal>,
) -> Result<T> {
    body().map_err(|refusal| driver.refuse(name, subject, refusal))
}

/// Runs a verb as [`attempt`] does, and returns zero or the negative errno.
#[inline(always)]
pub(super) fn verb<D: Driver, T>(
    driver: &D,
    name: &'static CStr,
    subject: Subject<'_, D>,
    body: impl FnOnce() -> Result<T, D::Refusal>,
) -> c_int {
    attempt(driver, name, subject, body).map_or_else(Error::to_errno, |_| 0)
}

/// Returns the module name of the kernel client that has created an object.
///
/// # Safety
///
/// The RDMA core has initialised `entry`, and its object is not destroyed during `'a`.
pub(super) unsafe fn client<'a>(entry: *const bindings::rdma_restrack_entry) -> Option<&'a CStr> {
    // SAFETY: By the safety requirements `entry` is valid.
    let name = unsafe { (*entry).kern_name };
    // SAFETY: The core has set the name to that of a module, which outlives its objects.
    (!name.is_null()).then(|| unsafe { CStr::from_char_ptr(name) })
}
