# SPDX-License-Identifier: GPL-2.0
"""What `make bench` and `make profile` measure, and how they show it."""
