// SPDX-License-Identifier: GPL-2.0

//! Error codes that the `kernel` crate may lack.

use kernel::prelude::Error;

use crate::sys::bindings;

macro_rules! declare_errors {
    ($($name:ident),*) => {$(
        // SAFETY: An `Error` is one nonzero `i32`, which must be a negated errno, as this is.
        pub(crate) const $name: Error = unsafe { core::mem::transmute(-(bindings::$name as i32)) };
    )*};
}
declare_errors! {
    EADDRINUSE, EAFNOSUPPORT, EMSGSIZE, ENAMETOOLONG, ENETUNREACH, ENOBUFS, ENOTCONN, EOPNOTSUPP,
    EPROTONOSUPPORT
}
