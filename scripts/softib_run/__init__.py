# SPDX-License-Identifier: GPL-2.0
"""Runs a command in a virtual machine that has softib's RDMA devices, on this machine's files."""
