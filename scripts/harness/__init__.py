# SPDX-License-Identifier: GPL-2.0
"""Boots QEMU guests and drives them, for the tests, the benchmark, the demo and the shell.

All of it runs in the workbench's root (scripts/workbench/enter), except `inside/`, which runs in
the guests.
"""
