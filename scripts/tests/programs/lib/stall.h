/* SPDX-License-Identifier: GPL-2.0 */
/* Memory whose page fault lasts for as long as a test likes. */
#ifndef STALL_H
#define STALL_H

/*
 * Replaces the page at that address with a private one, whose first fault waits until the file "until"
 * exists. Some kernels hold the lock of the address space meanwhile, so mmap() may wait too.
 */
void stall_page_with_fuse(void *address, const char *until);

/* The same for a private page that has never been touched. It holds no lock. */
void stall_page_with_userfaultfd(void *address, const char *until);

#endif /* STALL_H */
