// SPDX-License-Identifier: GPL-2.0

//! The calling process's terminal, and the one that a command gets in its place.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::fchown,
    },
};

use anyhow::Result;
use nix::{
    fcntl::{fcntl, FcntlArg, FdFlag},
    libc,
    pty::{openpty, Winsize},
    sys::termios::{cfmakeraw, tcgetattr, tcsetattr, OutputFlags, SetArg, Termios},
};
use serde::{Deserialize, Serialize};

nix::ioctl_read_bad!(get_window_size, libc::TIOCGWINSZ, Winsize);
nix::ioctl_write_ptr_bad!(set_window_size, libc::TIOCSWINSZ, Winsize);

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Size {
    rows: u16,
    columns: u16,
}

pub struct Terminal {
    pub master: File,
    pub slave: OwnedFd,
}

/// While it exists, the terminal of the standard input passes on every key.
pub struct Raw(Termios);

impl Size {
    /// That of the first standard stream which is a terminal.
    pub fn own() -> Self {
        let mut size = Winsize::from(Self::default());
        // SAFETY: The request writes just one `winsize`, and fails for any descriptor that is no terminal.
        (0..3).any(|stream| unsafe { get_window_size(stream, &mut size) }.is_ok());
        Self {
            rows: size.ws_row,
            columns: size.ws_col,
        }
    }

    pub fn apply(self, terminal: &File) -> Result<()> {
        // SAFETY: The descriptor is open, and the request reads just one `winsize`.
        unsafe { set_window_size(terminal.as_raw_fd(), &self.into()) }?;
        Ok(())
    }
}

impl From<Size> for Winsize {
    fn from(size: Size) -> Self {
        Self {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        }
    }
}

impl Terminal {
    /// Unless the caller's terminal `is_raw`, that one turns line feeds into new lines itself.
    pub fn open(size: Size, owner: u32, is_raw: bool) -> Result<Self> {
        let pty = openpty(&Winsize::from(size), None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end.as_raw_fd(), FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        fchown(&pty.slave, Some(owner), None)?;
        let mut modes = tcgetattr(&pty.slave)?;
        modes.output_flags.set(OutputFlags::OPOST, is_raw);
        tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
        Ok(Self {
            master: pty.master.into(),
            slave: pty.slave,
        })
    }
}

impl Raw {
    pub fn enter() -> Result<Self> {
        let modes = tcgetattr(io::stdin())?;
        let mut raw = modes.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Self(modes))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
