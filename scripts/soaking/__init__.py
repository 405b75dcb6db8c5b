# SPDX-License-Identifier: GPL-2.0
"""Verified traffic, while everything around it comes and goes."""
