/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Adding and deleting links over netlink, which races far better than starting "rdma" would, and
 * looking at /dev/softib.
 *
 * Link number N is "hcaN" on the netdev "lowerN". Whoever runs the program creates the netdevs.
 */
#ifndef LINKS_H
#define LINKS_H

#include <softib.h>

#include "check.h"

#define CONTROL_PATH "/dev/softib"
#define LINKS 3

struct link_name {
	char text[16];
};

struct link_name link_name(int link);

/* Returns zero or an error number. The name and the netdev need not belong together. */
int link_try_add_typed(int name, int netdev, const char *type);
int link_try_add(int name, int netdev);
void link_add(int link);
void link_delete(int link);

int control_open(int flags);

/* Returns how many HCAs exist, or -1 with errno set. */
int control_list(int fd, struct softib_hca_info *hcas, uint32_t room);
bool hca_is_link(const struct softib_hca_info *hca, int link);

/* Checks /dev, /proc/misc and sysfs, which must agree. */
void expect_control_device(bool present);

#endif /* LINKS_H */
