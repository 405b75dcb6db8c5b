# SPDX-License-Identifier: GPL-2.0
"""The entry point of `python -m softib_run`."""

import sys

from softib_run.main import main

sys.exit(main())
