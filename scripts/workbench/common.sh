# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# Where the workbench lives. Sourced by the scripts that run on the host.

readonly kernel_series=7.3 previous_series=7.2
readonly cache=${SOFTIB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/softib}
readonly root=$cache/root

die() {
	echo "workbench: $*" >&2
	exit 1
}

require_root() {
	((EUID == 0)) ||
		die 'this needs root, to build and enter a Debian chroot: run it again with sudo'
}
