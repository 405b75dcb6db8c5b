// SPDX-License-Identifier: GPL-2.0

//! Why the module is not loaded.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::{Check, Finding};
use crate::{control, tool};

/// The same that DKMS runs.
const CHECK_KERNEL: &str = include_str!("../../../scripts/packaging/check-kernel");

pub fn findings() -> Vec<Finding> {
    let module = Check("module");
    if control::module_is_loaded() {
        return vec![module.ok("softib is loaded")];
    }
    let mut findings = Vec::new();
    if Path::new("/sys/module/rdma_rxe").exists() {
        findings.push(Check("rdma_rxe").problem(
            "rdma_rxe is loaded, and softib cannot be loaded beside it",
            "delete its links, run \"modprobe -r rdma_rxe\", and take it out of /etc/modules and /etc/modules-load.d",
        ));
    }
    let signer = tool::run("modinfo", &["--field=signer", "softib"]).ok();
    if signer.is_some() {
        findings.push(module.problem(
            "softib is installed, but not loaded",
            "run \"modprobe softib\"",
        ));
    } else {
        findings.push(module.problem(
            "softib is not installed for this kernel",
            "install softib-dkms or run \"make install\"; if you have, run \"dkms autoinstall\"",
        ));
        findings.push(Check("kernel").run(kernel));
    }
    findings.push(Check("signing").run(|check| signing(check, &signer.unwrap_or_default())));
    findings
}

fn kernel(check: Check) -> Result<Finding> {
    match tool::run("bash", &["-c", CHECK_KERNEL, "check-kernel"]) {
        Ok(_) => Ok(check.ok("softib can be built for this kernel")),
        Err(error) => match error.to_string().split_once('\n') {
            Some((cause, cure)) => Ok(check.problem(cause, cure)),
            None => Err(error),
        },
    }
}

/// A kernel that lacks these features lacks their files too.
fn signatures_are_required() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let lockdown = read("/sys/kernel/security/lockdown");
    read("/sys/module/module/parameters/sig_enforce").trim() == "Y"
        || (!lockdown.is_empty() && !lockdown.contains("[none]"))
}

fn signing(check: Check, signer: &str) -> Result<Finding> {
    const ENROL: &str =
        "run \"mokutil --import /var/lib/dkms/mok.pub\", reboot, and confirm the key";

    if !signatures_are_required() {
        return Ok(check.ok("the kernel does not require signed modules"));
    }
    if signer.is_empty() {
        return Ok(check.problem(
            "the kernel loads only signed modules, and no signed softib is installed",
            format!("install it through DKMS, which signs it; then {ENROL}"),
        ));
    }
    let keys = fs::read_to_string("/proc/keys").context("/proc/keys")?;
    anyhow::ensure!(
        keys.contains("asymmetri"),
        "only root can list the kernel's keys"
    );
    Ok(match keys.contains(signer) {
        true => check.ok(format!(
            "the kernel has a key named {signer:?}, which has signed softib"
        )),
        false => check.problem(
            format!("the kernel loads only signed modules, and does not know the key {signer:?}"),
            ENROL,
        ),
    })
}
