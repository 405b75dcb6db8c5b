# SPDX-License-Identifier: GPL-2.0
"""The report of the debug kernel that no test can avoid."""

import re

# A cycle of two locks, nvmet's and rdma_cm's, in which no driver has a part. It takes a port's
# removal, and a connection whose first command overtakes the end of its handshake, in either order.
_PORT_REMOVAL = r".*handler_mutex.*rdma_destroy_id.*\n.*\n.*nvmet_config_sem.*subsys_drop_link.*"
_EARLY_COMMAND = r".*nvmet_config_sem.*at: nvmet_.*\n.*\n.*handler_mutex.*cma_ib_handler.*"
NVMET_LOCK_CYCLE = re.compile(
    r"=+\nWARNING: possible circular locking dependency detected\n"
    rf"(.*\n){{3}}({_PORT_REMOVAL}|{_EARLY_COMMAND})\n"
    r"(.*\n){2}.*-> #1 "
    r"(?s:.*?)</TASK>"
)
