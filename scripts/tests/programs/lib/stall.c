// SPDX-License-Identifier: GPL-2.0
#include "stall.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "buffer.h"

static void reply(int device, uint64_t unique, int error, void *body, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, -error, unique };

	CHECK_SYS(writev(device, (struct iovec[]){ { &header, sizeof(header) }, { body, size } }, 2));
}

static void serve(int device, const char *until)
{
	struct fuse_init_out version = { .major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION };
	struct fuse_attr_out file = { .attr = { .ino = FUSE_ROOT_ID, .size = PAGE, .mode = S_IFREG } };
	static char contents[PAGE];
	union {
		struct fuse_in_header header;
		char bytes[FUSE_MIN_READ_BUFFER];
	} request;

	while (read(device, &request, sizeof(request)) > 0) {
		uint64_t unique = request.header.unique;

		switch (request.header.opcode) {
		case FUSE_INIT:
			reply(device, unique, 0, &version, sizeof(version));
			break;
		case FUSE_GETATTR:
			reply(device, unique, 0, &file, sizeof(file));
			break;
		case FUSE_READ:
			WAIT_UNTIL(!access(until, F_OK));
			reply(device, unique, 0, contents, sizeof(contents));
			break;
		default:
			reply(device, unique, ENOSYS, NULL, 0);
		}
	}
}

/* The page is the file system's only file. */
void stall_page_with_fuse(void *address, const char *until)
{
	int device = CHECK_SYS(open("/dev/fuse", O_RDWR)), context = CHECK_SYS(fsopen("fuse", 0)), file;
	char text[32];

	sprintf(text, "%d", device);
	CHECK_SYS(fsconfig(context, FSCONFIG_SET_STRING, "fd", text, 0));
	sprintf(text, "%o", S_IFREG);
	CHECK_SYS(fsconfig(context, FSCONFIG_SET_STRING, "rootmode", text, 0));
	CHECK_SYS(fsconfig(context, FSCONFIG_SET_STRING, "user_id", "0", 0));
	CHECK_SYS(fsconfig(context, FSCONFIG_SET_STRING, "group_id", "0", 0));
	CHECK_SYS(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	if (!CHECK_SYS(fork())) {
		CHECK_SYS(prctl(PR_SET_PDEATHSIG, SIGKILL));
		serve(device, until);
		_exit(0);
	}
	/* With the server gone, a fault then fails instead of waiting for ever. */
	close(device);

	sprintf(text, "/proc/self/fd/%d", CHECK_SYS(fsmount(context, 0, 0)));
	file = CHECK_SYS(open(text, O_RDONLY));
	/* Only this makes the kernel ask for the size. */
	CHECK_EQ(lseek(file, 0, SEEK_END), PAGE);
	CHECK(mmap(address, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0) == address);
	/* Closing it later would wait for the server. */
	close(file);
}

struct missing_page {
	int fd;
	void *address;
	const char *until;
};

static void *supply(void *argument)
{
	static const char contents[PAGE] __attribute__((aligned(PAGE)));
	const struct missing_page *page = argument;
	struct uffdio_copy copy = { (uintptr_t)page->address, (uintptr_t)contents, PAGE, 0, 0 };

	WAIT_UNTIL(!access(page->until, F_OK));
	CHECK_SYS(ioctl(page->fd, UFFDIO_COPY, &copy));
	return NULL;
}

void stall_page_with_userfaultfd(void *address, const char *until)
{
	struct missing_page *page = CHECK_PTR(malloc(sizeof(*page)));
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = {
		.range = { (uintptr_t)address, PAGE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	pthread_t thread;

	*page = (struct missing_page){ CHECK_SYS(syscall(SYS_userfaultfd, 0)), address, until };
	CHECK_SYS(ioctl(page->fd, UFFDIO_API, &api));
	CHECK_SYS(ioctl(page->fd, UFFDIO_REGISTER, &range));
	CHECK_EQ(pthread_create(&thread, NULL, supply, page), 0);
}
