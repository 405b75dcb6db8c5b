// SPDX-License-Identifier: GPL-2.0

//! Holding a registration while a command runs, or else until a signal comes.

use std::{
    ffi::OsString,
    io::ErrorKind,
    os::unix::process::ExitStatusExt,
    process::{Child, Command, ExitCode},
    sync::{atomic::AtomicBool, Arc},
    thread,
};

use anyhow::Result;
use nix::{
    sys::signal::{kill, Signal},
    unistd::Pid,
};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM},
    flag::register_conditional_default,
    iterator::{exfiltrator::WithRawSiginfo, SignalsInfo},
};

use crate::control::Registration;

/// The code of a signal that no process has sent.
const SI_KERNEL: i32 = 0x80;
const ENDING: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

type Signals = SignalsInfo<WithRawSiginfo>;

/// Runs `read` meanwhile, which must return once the registration has ended. Without a command, `banner`
/// tells a person or a script that all is set. Returns the command's status, as a shell would give it.
pub fn hold(
    registration: &Registration,
    command: &[OsString],
    banner: &str,
    read: impl FnOnce() -> Result<()> + Send,
) -> Result<ExitCode> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGCHLD])?;
    let handle = signals.handle();
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let result = read().and(registration.stop());
            if command.is_empty() {
                handle.close();
            }
            result
        });
        let status = match command {
            [] => {
                eprintln!("{banner}");
                signals.forever().find(|signal| signal.si_signo != SIGCHLD);
                Ok(0)
            }
            [program, arguments @ ..] => match Command::new(program).args(arguments).spawn() {
                Ok(child) => wait(child, &mut signals),
                Err(error) => {
                    eprintln!("softibctl: cannot run {program:?}: {error}");
                    Ok(if error.kind() == ErrorKind::NotFound {
                        127
                    } else {
                        126
                    })
                }
            },
        };
        registration.stop()?;
        // The reader may be stuck on a full pipe.
        for signal in ENDING {
            register_conditional_default(signal, Arc::new(AtomicBool::new(true)))?;
        }
        reader
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(ExitCode::from(status? as u8))
    })
}

fn wait(mut child: Child, signals: &mut Signals) -> Result<i32> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status
                .code()
                .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)));
        }
        for signal in signals.wait() {
            // A terminal has signalled the command as well.
            if signal.si_signo != SIGCHLD && signal.si_code != SI_KERNEL {
                kill(
                    Pid::from_raw(child.id().try_into()?),
                    Signal::try_from(signal.si_signo)?,
                )?;
            }
        }
    }
}
