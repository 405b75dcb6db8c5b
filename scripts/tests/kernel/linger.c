// SPDX-License-Identifier: GPL-2.0
/* A client that holds up the removal of any device, until this module is unloaded. */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

static bool lingering;
module_param(lingering, bool, 0444);

static DECLARE_COMPLETION(released);

static void linger(struct ib_device *device, void *data)
{
	lingering = true;
	wait_for_completion(&released);
}

/* Clients leave in reverse order, so programs keep their queue pairs meanwhile. */
static struct ib_client client = { .name = KBUILD_MODNAME, .remove = linger };

static int __init linger_init(void)
{
	return ib_register_client(&client);
}
module_init(linger_init);

static void __exit linger_exit(void)
{
	complete_all(&released);
	ib_unregister_client(&client);
}
module_exit(linger_exit);

MODULE_DESCRIPTION("An RDMA client that is slow to leave");
MODULE_LICENSE("GPL");
