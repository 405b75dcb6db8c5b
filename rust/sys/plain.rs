// SPDX-License-Identifier: GPL-2.0

//! Plain-data structures, which convert to and from bytes. The `zerocopy` crate is too new for some
//! of our kernels.

use kernel::transmute::{AsBytes, FromBytes};

/// Declares C structures with public fields. The build fails if one has padding, or a field that is
/// not plain data itself.
macro_rules! plain_structs {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        pub(crate) struct $name {
            $($(#[$note])* pub(crate) $field: $type,)*
        }

        kernel::static_assert!(size_of::<$name>() == 0usize $(.saturating_add(size_of::<$type>()))*);
        // SAFETY: By the bounds, any bits are valid for each field.
        unsafe impl kernel::transmute::FromBytes for $name where $($type: kernel::transmute::FromBytes,)* {}
        // SAFETY: By the assertion the structure has no padding, and by the bounds neither have its
        // fields.
        unsafe impl kernel::transmute::AsBytes for $name where $($type: kernel::transmute::AsBytes,)* {}
    )*};
}
pub(super) use plain_structs;

pub(crate) const fn zeroed<T: FromBytes>() -> T {
    // SAFETY: Any bits are a valid `T`.
    unsafe { core::mem::zeroed() }
}

/// Reinterprets the bytes of `value` as another type of the same size.
pub(crate) fn transmute<T: AsBytes, U: FromBytes>(value: T) -> U {
    const { assert!(size_of::<T>() == size_of::<U>()) };
    // SAFETY: `value` has as many initialised bytes as a `U` needs, and any bits are a valid `U`.
    unsafe { (&raw const value).cast::<U>().read_unaligned() }
}

/// Returns `bits` if `is_set`, and otherwise none.
#[inline(always)]
pub(crate) fn flag<T: Default>(is_set: bool, bits: T) -> T {
    is_set.then_some(bits).unwrap_or_default()
}
