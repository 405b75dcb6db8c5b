// SPDX-License-Identifier: GPL-2.0

//! What RDMA programs need besides a device.

use std::{env::consts::ARCH, fs, path::Path};

use anyhow::Result;
use nix::sys::resource::{getrlimit, Resource, RLIM_INFINITY};

use super::{Check, Finding};
use crate::control::{Hca, Link};

/// Less is too little for MPI and for perftest's larger runs.
const AMPLE_LOCKED_BYTES: u64 = 1 << 30;

pub fn provider(check: Check) -> Result<Finding> {
    let libraries = [
        &format!("lib/{ARCH}-linux-gnu"),
        "lib64",
        "lib",
        "local/lib64",
        "local/lib",
    ]
    .map(|folder| Path::new("/usr").join(folder).join("libibverbs"));
    let provider = libraries
        .iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten()
        .find(|file| {
            file.file_name()
                .to_string_lossy()
                .starts_with("librxe-rdmav")
        });
    let is_listed = ["/etc", "/usr/local/etc"]
        .iter()
        .any(|folder| Path::new(folder).join("libibverbs.d/rxe.driver").exists());
    Ok(match provider {
        Some(file) if is_listed => check.ok(file.path().display().to_string()),
        Some(_) => check.problem(
            "libibverbs is not told of its rxe provider, so programs see no device",
            "write the line \"driver rxe\" to /etc/libibverbs.d/rxe.driver",
        ),
        None => check.problem(
            "rdma-core's rxe provider is missing, so programs see no device",
            "install ibverbs-providers (on Fedora, libibverbs)",
        ),
    })
}

pub fn locked_memory(check: Check) -> Result<Finding> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    let text = format!(
        "a user's program can register {} KiB of memory",
        limit >> 10
    );
    Ok(match limit {
        RLIM_INFINITY => check.ok("locked memory is unlimited"),
        AMPLE_LOCKED_BYTES.. => check.ok(text),
        _ => check.warning(
            text + ", and then gets ENOMEM",
            "add \"* - memlock unlimited\" to /etc/security/limits.conf and log in again; for a service, set LimitMEMLOCK=infinity",
        ),
    })
}

/// The RDMA core's other interfaces, which are modules of their own.
pub fn interfaces(hcas: &[Hca]) -> Vec<Finding> {
    let interface = |module, path: &str, users| match Path::new(path).exists() {
        true => Check(module).ok(format!("{module} is there, for {users}")),
        false => Check(module).problem(
            format!("{module} is not loaded, so {users} cannot run"),
            format!("run \"modprobe {module}\""),
        ),
    };
    let mut findings = vec![interface(
        "rdma_ucm",
        "/sys/class/misc/rdma_cm",
        "programs that use rdma_cm",
    )];
    if hcas.iter().any(|hca| hca.link == Link::InfiniBand) {
        findings.push(interface(
            "ib_umad",
            "/sys/class/infiniband_mad",
            "OpenSM and the diagnostics",
        ));
    }
    findings
}
