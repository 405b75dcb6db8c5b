// SPDX-License-Identifier: GPL-2.0

//! A misc device with `poll` and a file mode, neither of which the `kernel` crate's supports.

use core::marker::PhantomData;

use kernel::{
    error::{from_result, to_result},
    fs::File,
    prelude::*,
    sync::{poll::PollTable, Arc},
    types::{ForeignOwnable, Opaque},
    uaccess::{UserSlice, UserSliceWriter},
};

use super::{bindings, compat::this_module, plain::flag};

/// The state of a file that `poll` reports.
pub(crate) struct Readiness {
    pub(crate) readable: bool,
    pub(crate) hung_up: bool,
}

/// An open file of a misc device: its `struct file_operations`.
pub(crate) trait MiscFile: Send + Sync + Sized + 'static {
    /// The data that the device passes to each `open`.
    type Context: Send + Sync;

    const NAME: &'static CStr;
    const MODE: u16;

    /// Opens a file. Runs under `misc_mtx`, which registering and dropping a [`MiscDevice`] take
    /// too.
    fn open(context: &Self::Context) -> Result<Arc<Self>>;
    fn release(&self);
    /// Reads from the file into the start of `into`.
    fn read(&self, file: &File, into: &mut UserSliceWriter) -> Result;
    fn poll(&self, file: &File, table: PollTable<'_>) -> Readiness;
    /// Handles an ioctl. `argument` points to a structure whose layout is the same for 32-bit
    /// callers.
    fn ioctl(&self, command: u32, argument: UserPtr) -> Result;
}

/// A registered `struct miscdevice`. Dropping it sleeps, and leaves open files as they are.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct MiscDevice<F: MiscFile> {
    #[pin]
    raw: Opaque<bindings::miscdevice>,
    context: F::Context,
}

// SAFETY: Only the misc core touches `raw`, under its mutex, and the context is thread-safe.
unsafe impl<F: MiscFile> Send for MiscDevice<F> {}
// SAFETY: `&Self` never touches `raw`, and the context is `Sync`.
unsafe impl<F: MiscFile> Sync for MiscDevice<F> {}

impl<F: MiscFile> MiscDevice<F> {
    pub(crate) fn register(context: F::Context) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            // Initialised first, since `open` may be called at once.
            context,
            raw <- Opaque::try_ffi_init(|slot: *mut bindings::miscdevice| {
                let device = bindings::miscdevice {
                    minor: bindings::MISC_DYNAMIC_MINOR as c_int,
                    name: F::NAME.as_char_ptr(),
                    fops: Operations::<F>::TABLE,
                    mode: F::MODE,
                    ..pin_init::zeroed()
                };
                // SAFETY: `slot` is writable and pinned, and `drop` deregisters it.
                to_result(unsafe {
                    slot.write(device);
                    bindings::misc_register(slot)
                })
            }),
        })
    }
}

#[pinned_drop]
impl<F: MiscFile> PinnedDrop for MiscDevice<F> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The device was registered when it was initialised.
        unsafe { bindings::misc_deregister(self.raw.get()) };
    }
}

/// The file operations of `F`. From `open` to `release`, a file's `private_data` is a foreign
/// `Arc<F>`.
struct Operations<F>(PhantomData<F>);

impl<F: MiscFile> Operations<F> {
    const TABLE: &'static bindings::file_operations = &bindings::file_operations {
        owner: this_module().as_ptr(),
        open: Some(Self::open),
        release: Some(Self::release),
        read: Some(Self::read),
        poll: Some(Self::poll),
        unlocked_ioctl: Some(Self::ioctl),
        compat_ioctl: Some(Self::ioctl),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `file` was opened by [`Self::open`], and stays open for `'a`.
    unsafe fn state<'a>(file: *mut bindings::file) -> (kernel::sync::ArcBorrow<'a, F>, &'a File) {
        // SAFETY: By the safety requirements the file is open, and `open` stored an `Arc<F>` in its
        // `private_data`. A stream has no position for `fdget_pos` to guard.
        unsafe {
            (
                <Arc<F> as ForeignOwnable>::borrow((*file).private_data),
                File::from_raw_file(file),
            )
        }
    }

    /// # Safety
    ///
    /// Only `misc_open` may call this, for a [`MiscDevice<F>`].
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        from_result(|| {
            // SAFETY: `misc_open` put the device in `private_data`, and holds the mutex that keeps
            // it registered.
            let context = unsafe { &(*(*file).private_data.cast::<MiscDevice<F>>()).context };
            let state = F::open(context)?;
            // SAFETY: The file is not shared yet. `stream_open` cannot fail.
            unsafe {
                (*file).private_data = state.into_foreign();
                Ok(bindings::stream_open(inode, file))
            }
        })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, for a file that [`Self::open`] accepted.
    unsafe extern "C" fn release(_inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: `release` is the file's last operation, so we take back the reference that `open`
        // stored.
        unsafe { <Arc<F> as ForeignOwnable>::from_foreign((*file).private_data) }.release();
        0
    }

    /// # Safety
    ///
    /// Only the VFS may call this, for a file that [`Self::open`] accepted.
    unsafe extern "C" fn read(
        file: *mut bindings::file,
        buffer: *mut c_char,
        len: usize,
        _position: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: The file is open during the call.
        let (state, file) = unsafe { Self::state(file) };
        let mut into = UserSlice::new(UserPtr::from_ptr(buffer.cast()), len).writer();
        from_result(|| {
            state
                .read(file, &mut into)
                .map(|()| len.saturating_sub(into.len()) as isize)
        })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, for a file that [`Self::open`] accepted.
    unsafe extern "C" fn poll(
        file: *mut bindings::file,
        table: *mut bindings::poll_table,
    ) -> bindings::__poll_t {
        // SAFETY: The file is open during the call, and the table is null or valid.
        let ((state, file), table) = unsafe { (Self::state(file), PollTable::from_raw(table)) };
        let Readiness { readable, hung_up } = state.poll(file, table);
        flag(readable, bindings::POLLIN | bindings::POLLRDNORM) | flag(hung_up, bindings::POLLHUP)
    }

    /// # Safety
    ///
    /// Only the VFS may call this, for a file that [`Self::open`] accepted.
    unsafe extern "C" fn ioctl(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: The file is open during the call.
        let (state, _) = unsafe { Self::state(file) };
        from_result(|| {
            state
                .ioctl(command, UserPtr::from_addr(argument))
                .map(|()| 0)
        })
    }
}

/// Returns whether the caller has `CAP_NET_ADMIN`, which `rdma link` requires too.
pub(crate) fn may_administer() -> bool {
    // SAFETY: `CAP_NET_ADMIN` is a valid capability.
    unsafe { bindings::capable(bindings::CAP_NET_ADMIN as c_int) }
}

/// Returns the same as [`may_administer`], for a call that goes on either way. So a security module
/// logs no denial.
pub(crate) fn is_administrator() -> bool {
    // SAFETY: There is no precondition.
    unsafe { bindings::softib_is_administrator() }
}
