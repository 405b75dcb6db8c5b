// SPDX-License-Identifier: GPL-2.0

//! Structures that are nothing but their bytes. The `zerocopy` crate is too new for some of our kernels.

use kernel::transmute::{AsBytes, FromBytes};

/// Declares C structures with public fields. It fails on padding, and on a field that is not plain itself.
macro_rules! plain_structs {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        pub(crate) struct $name {
            $($(#[$note])* pub(crate) $field: $type,)*
        }

        kernel::static_assert!(size_of::<$name>() == 0usize $(.saturating_add(size_of::<$type>()))*);
        // SAFETY: By the bounds, any bits are valid for each of its fields.
        unsafe impl kernel::transmute::FromBytes for $name where $($type: kernel::transmute::FromBytes,)* {}
        // SAFETY: By the assertion it has no padding, and by the bounds neither have its fields.
        unsafe impl kernel::transmute::AsBytes for $name where $($type: kernel::transmute::AsBytes,)* {}
    )*};
}
pub(super) use plain_structs;

pub(crate) const fn zeroed<T: FromBytes>() -> T {
    // SAFETY: Any bits are a valid `T`.
    unsafe { core::mem::zeroed() }
}

/// The same bytes as a value of another type of that size.
pub(crate) fn transmute<T: AsBytes, U: FromBytes>(value: T) -> U {
    const { assert!(size_of::<T>() == size_of::<U>()) };
    // SAFETY: The value has that many initialised bytes, and any bits are a valid `U`.
    unsafe { (&raw const value).cast::<U>().read_unaligned() }
}
