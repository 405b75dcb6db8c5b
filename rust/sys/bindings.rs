// SPDX-License-Identifier: GPL-2.0

//! The kernel's `bindings` crate, together with what it lacks: RDMA, netfilter and our shims.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::restriction,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub use kernel::bindings::*;

include!(env!("SOFTIB_BINDINGS"));
