// SPDX-License-Identifier: GPL-2.0

//! The kernel's fabric, through configfs.

mod limits;
mod load;
mod ports;
mod survey;
mod tunnels;
mod update;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail, ensure, Context, Error, Result};
use nix::{
    errno::Errno,
    fcntl::{Flock, FlockArg},
    mount::{mount, MsFlags},
};

pub use self::{
    tunnels::{tunnels, NewTunnel, TunnelCounters, TunnelStatus},
    update::Change,
};
use crate::control::{self, errno};

const CONFIGFS: &str = "/sys/kernel/config";
const ROOT: &str = "/sys/kernel/config/softib";
/// Only root can open it. Whoever can open a file can hold its lock for ever.
const LOCK: &str = "/run/softibctl.lock";
const DEFAULT_SWITCH: &str = "default";
const NEWER_MODULE: &str = "the module is newer than softibctl: build that again";

/// No other `softibctl` changes the fabric while root has this.
pub struct Fabric {
    _lock: Option<Flock<File>>,
}

/// The folder of a node or a port.
#[derive(Clone)]
struct Folder(PathBuf);

/// A folder that goes again if it was made just for a look. Only that shows the far end of a cable, and
/// the nodes of `rdma link add`.
struct Visit {
    folder: Folder,
    made: bool,
}

fn explain(error: io::Error, path: &Path) -> Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("this needs root: run it with sudo"),
        _ => Error::new(error).context(path.display().to_string()),
    }
}

fn errno_of(error: &Error) -> Option<Errno> {
    error.downcast_ref().map(errno)
}

impl Folder {
    fn root() -> Self {
        Self(ROOT.into())
    }

    fn child(&self, name: impl ToString) -> Self {
        Self(self.0.join(name.to_string()))
    }

    fn make(&self) -> Result<()> {
        fs::create_dir(&self.0).map_err(|error| explain(error, &self.0))
    }

    fn visit(self) -> Result<Visit> {
        let made = !self.0.exists();
        if made {
            self.make()?;
        }
        Ok(Visit { folder: self, made })
    }

    /// The names of the folders in it.
    fn children(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.0).map_err(|error| explain(error, &self.0))? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    /// With the folders in it.
    fn remove(&self) -> Result<()> {
        let ports = self.children()?.into_iter().map(|name| self.0.join(name));
        ports
            .chain([self.0.clone()])
            .try_for_each(|path| fs::remove_dir(&path).map_err(|error| explain(error, &path)))
    }

    fn read(&self, file: &str) -> Result<String> {
        let path = self.0.join(file);
        let bytes = fs::read(&path).map_err(|error| explain(error, &path))?;
        Ok(String::from_utf8_lossy(&bytes).trim_end().into())
    }

    /// A file that an older module lacks reads as empty.
    fn read_if_present(&self, file: &str) -> Result<String> {
        match self.read(file) {
            Err(error) if errno_of(&error) == Some(Errno::ENOENT) => Ok(String::new()),
            text => text,
        }
    }

    fn require(&self, file: &str, feature: &str) -> Result<()> {
        ensure!(
            self.0.join(file).exists(),
            "the module that is loaded is too old for {feature}: reload it"
        );
        Ok(())
    }

    /// Whether this is the view of a node that has gone with its link, such as a tunnel leaves behind.
    fn is_stale(&self) -> bool {
        self.read("enable")
            .is_err_and(|error| errno_of(&error) == Some(Errno::ENODEV))
    }

    fn remove_if_stale(&self) -> Result<()> {
        match self.is_stale() {
            true => self.remove(),
            false => Ok(()),
        }
    }

    fn is_set(&self, file: &str) -> Result<bool> {
        Ok(self.read(file)? == "1")
    }

    fn write(&self, file: &str, value: impl ToString) -> Result<()> {
        let path = self.0.join(file);
        // The newline makes even an empty value reach the kernel.
        let line = value.to_string() + "\n";
        // Truncating would have configfs keep a set of attributes for each file.
        let file = File::options().write(true).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(|error| explain(error, &path))
    }
}

impl Visit {
    /// Making the folder of a name that is unknown makes a new node, which is off.
    fn node(name: &str) -> Result<Option<Self>> {
        let folder = Folder::root().child(name);
        folder.remove_if_stale()?;
        let visit = folder.visit()?;
        Ok((!visit.made || visit.folder.is_set("enable")?).then_some(visit))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.made.then(|| self.folder.remove()) {
            eprintln!("softibctl: {error:#}");
        }
    }
}

impl Fabric {
    pub fn open() -> Result<Self> {
        control::require_module()?;
        if !Path::new(ROOT).exists() {
            match mount(Some("configfs"), CONFIGFS, Some("configfs"), MsFlags::empty(), None::<&str>) {
                // configfs makes its own mount point.
                Err(Errno::ENOENT | Errno::ENODEV) => bail!(
                    "this kernel is built without CONFIG_CONFIGFS_FS, so its only fabric is that of \"rdma link add NAME type softib\""
                ),
                result => result.with_context(|| format!("configfs is not mounted: as root, run \"mount -t configfs configfs {CONFIGFS}\""))?,
            }
        }
        let file = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(LOCK);
        let lock = match file {
            // Other users can only read the fabric.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            file => Some(Flock::lock(file.context(LOCK)?, FlockArg::LockExclusive)),
        };
        Ok(Self {
            _lock: lock.transpose().map_err(|(_, error)| error).context(LOCK)?,
        })
    }

    /// The names of the nodes that have a folder.
    fn folders(&self) -> Result<BTreeSet<String>> {
        let root = Folder::root();
        let mut names = BTreeSet::from_iter(root.children()?);
        names.retain(|name| !root.child(name).is_stale());
        Ok(names)
    }

    pub fn clear(&self) -> Result<()> {
        let root = Folder::root();
        root.children()?
            .into_iter()
            .try_for_each(|name| root.child(name).remove())
    }
}
