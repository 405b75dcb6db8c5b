# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# Where the workbench lives. Sourced by the scripts that run on the host.

readonly kernel_series=7.3 previous_series=7.2 oldest_series=6.18
readonly cache=${SOFTIB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/softib}
readonly root=$cache/root

die() {
	echo "workbench: $*" >&2
	exit 1
}

# become_root COMMAND...: unless the caller is root, runs the command as root of a user namespace.
# Debian's packages have files of other owners, which get the caller's subordinate ids.
become_root() {
	((EUID != 0)) || return 0
	local unshare=(unshare --map-root-user --map-auto) refusal
	command -v newuidmap >/dev/null ||
		die 'newuidmap is missing: install uidmap (on Fedora, shadow-utils), or run this with sudo'
	refusal=$("${unshare[@]}" --mount true 2>&1) ||
		die "cannot make a user namespace with the ids of /etc/subuid, so run this with sudo ($refusal)"
	SOFTIB_ROOTLESS=1 exec "${unshare[@]}" "$@"
}
