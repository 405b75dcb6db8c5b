// SPDX-License-Identifier: GPL-2.0

//! The ioctls that list HCAs, QPs, ports, subnet managers and failures. They need no privilege.

use kernel::{
    prelude::*,
    sync::atomic::Relaxed,
    transmute::{AsBytes, FromBytes},
    uaccess::UserSlice,
};

use crate::{
    driver::{failures::Check, hca::Registry, qp::Qp, traffic},
    sys::{
        compat::EPROTONOSUPPORT,
        uapi::{self, List, ListFailures, ListHcas, ListQps, SmStatus},
    },
};

/// Reads an ioctl's argument, and checks the ABI version that it starts with.
pub(super) fn read_request<T: FromBytes + AsBytes>(argument: UserPtr) -> Result<T> {
    let request: T = UserSlice::new(argument, size_of::<T>()).reader().read()?;
    match request
        .as_bytes()
        .starts_with(&uapi::ABI_VERSION.to_ne_bytes())
    {
        true => Ok(request),
        false => Err(EPROTONOSUPPORT),
    }
}

pub(super) fn write_answer<T: AsBytes>(argument: UserPtr, answer: &T) -> Result {
    UserSlice::new(argument, size_of::<T>())
        .writer()
        .write(answer)
}

/// Writes as many `entries` as there is `room` for, and returns the number of them all.
fn write_array<T: AsBytes>(
    entries: impl IntoIterator<Item = T>,
    address: u64,
    room: u32,
) -> Result<u32> {
    let len = size_of::<T>().saturating_mul(room as usize);
    let mut array = UserSlice::new(UserPtr::from_addr(address as usize), len).writer();
    entries.into_iter().try_fold(0, |count: u32, entry| {
        if count < room {
            array.write(&entry)?;
        }
        Ok(count.saturating_add(1))
    })
}

/// Answers a request whose argument is a `struct softib_list`.
pub(super) fn list<T: AsBytes>(
    argument: UserPtr,
    entries: impl FnOnce() -> Result<KVVec<T>>,
) -> Result {
    let mut request: List = read_request(argument)?;
    request.count = write_array(entries()?, request.entries, request.count)?;
    write_answer(argument, &request)
}

pub(super) fn list_hcas(registry: &Registry<Qp>, argument: UserPtr) -> Result {
    let mut request: ListHcas = read_request(argument)?;
    request.count = write_array(registry.describe_hcas()?, request.hcas, request.count)?;
    write_answer(argument, &request)
}

pub(super) fn sm_status(registry: &Registry<Qp>, argument: UserPtr) -> Result {
    let mut request: SmStatus = read_request(argument)?;
    let managers = registry.subnet.describe_management(&mut request)?;
    request.count = write_array(managers, request.managers, request.count)?;
    write_answer(argument, &request)
}

pub(super) fn list_qps(registry: &Registry<Qp>, argument: UserPtr) -> Result {
    let mut request: ListQps = read_request(argument)?;
    let mut infos = KVVec::new();
    // Copying to user space may take any time, so the list is built first and no netdev or QP is
    // held meanwhile.
    let hca = registry.find(request.hca)?;
    for qp in hca.each_qp() {
        infos.push(qp.info(), GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        kernel::task::might_sleep();
    }
    (request.total, request.reserved) = (traffic::total(&hca.counters, hca.attr.ports.count), 0);
    drop(hca);
    request.count = write_array(infos, request.qps, request.count)?;
    write_answer(argument, &request)
}

/// Lists the failures of `check`, or else all.
pub(super) fn list_failures(
    registry: &Registry<Qp>,
    check: Option<&Check>,
    argument: UserPtr,
) -> Result {
    let mut request: ListFailures = read_request(argument)?;
    let journal = check.map_or(&*registry.journal, |check| &check.journal);
    let (failures, serial) = journal.list(check.is_some())?;
    (request.serial, request.qps) = check.map_or((0, 0), |check| (serial, check.qps.load(Relaxed)));
    request.count = write_array(failures, request.failures, request.count)?;
    write_answer(argument, &request)
}
