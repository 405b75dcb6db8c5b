// SPDX-License-Identifier: GPL-2.0

//! `doctor`.

mod credit_loops;
mod firewall;
mod iptables;
mod module;
mod ports;
mod programs;
mod tunnels;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use serde::Serialize;

use crate::{control, write_json};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// The check could not be made.
    Unknown,
    /// Some programs will fail.
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    /// As `DEVICE/NUMBER`, or `NODE/NUMBER` for a tunnel.
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<String>,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cure: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gid_index: Option<usize>,
    #[serde(flatten)]
    credit_loop: Option<credit_loops::CreditLoop>,
}

/// A check's name, from which its findings are made.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn finding(self, level: Level, text: String, cure: Option<String>) -> Finding {
        Finding {
            check: self.0,
            level,
            port: None,
            text,
            cure,
            gid_index: None,
            credit_loop: None,
        }
    }

    fn ok(self, text: impl Into<String>) -> Finding {
        self.finding(Level::Ok, text.into(), None)
    }

    fn warning(self, text: impl Into<String>, cure: impl Into<String>) -> Finding {
        self.finding(Level::Warning, text.into(), Some(cure.into()))
    }

    fn problem(self, text: impl Into<String>, cure: impl Into<String>) -> Finding {
        self.finding(Level::Problem, text.into(), Some(cure.into()))
    }

    fn unknown(self, error: &anyhow::Error) -> Finding {
        self.finding(Level::Unknown, format!("not checked: {error:#}"), None)
    }

    /// A check that fails must not keep the others from running.
    fn run(self, check: impl FnOnce(Self) -> Result<Finding>) -> Finding {
        check(self).unwrap_or_else(|error| self.unknown(&error))
    }
}

impl Finding {
    fn write(&self, out: &mut impl Write) -> Result<()> {
        let level = match self.level {
            Level::Ok => "ok",
            Level::Unknown => "unknown",
            Level::Warning => "warning",
            Level::Problem => "PROBLEM",
        };
        let port = self
            .port
            .as_ref()
            .map_or(String::new(), |port| format!("{port}: "));
        writeln!(out, "{level:8} {:9} {port}{}", self.check, self.text)?;
        if let Some(cure) = &self.cure {
            writeln!(out, "{:18} -> {cure}", "")?;
        }
        Ok(())
    }
}

fn examine() -> Vec<Finding> {
    let mut findings = module::findings();
    findings.push(Check("provider").run(programs::provider));
    findings.push(Check("memlock").run(programs::locked_memory));
    if control::module_is_loaded() {
        let of_hcas = control::hcas().and_then(|hcas| {
            findings.extend(programs::interfaces(&hcas));
            ports::findings(&hcas)
        });
        findings.extend(of_hcas.unwrap_or_else(|error| vec![Check("link").unknown(&error)]));
        for (check, found) in [
            (credit_loops::CHECK, credit_loops::findings()),
            (tunnels::CHECK, tunnels::findings()),
        ] {
            findings.extend(found.unwrap_or_else(|error| vec![check.unknown(&error)]));
        }
    }
    findings
}

pub fn run(json: bool, out: &mut impl Write) -> Result<ExitCode> {
    let findings = examine();
    match json {
        true => write_json(out, &findings)?,
        false => findings.iter().try_for_each(|finding| finding.write(out))?,
    }
    let has_problem = findings
        .iter()
        .any(|finding| finding.level == Level::Problem);
    Ok(ExitCode::from(u8::from(has_problem)))
}
