// SPDX-License-Identifier: GPL-2.0

//! Manual pages and shell completions, made from the command line's definition.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;

/// `share` is a folder such as `/usr/share`.
pub fn write(share: &Path) -> Result<()> {
    let folder = |name| {
        let path = share.join(name);
        fs::create_dir_all(&path).with_context(|| path.display().to_string())?;
        anyhow::Ok(path)
    };
    clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
    for (shell, name, file) in [
        (Shell::Bash, "bash-completion/completions", "softibctl"),
        (Shell::Fish, "fish/vendor_completions.d", "softibctl.fish"),
        (Shell::Zsh, "zsh/vendor-completions", "_softibctl"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "softibctl", &mut script);
        fs::write(folder(name)?.join(file), script)?;
    }
    Ok(())
}
