// SPDX-License-Identifier: GPL-2.0
/* Each allocation fails in turn while the module loads, a link is added or a fabric is built. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/links.h"
#include "lib/shortage.h"

static int error_of(long result)
{
	return result < 0 ? errno : 0;
}

/* Takes the option "module". Whatever a failed attempt left registered would fail the next. */
TEST_CASE(loading)
{
	int fd = CHECK_SYS(open(case_option("module"), O_RDONLY));

	EACH_SHORTAGE(error_of(syscall(SYS_finit_module, fd, "", 0)))
		CHECK_SYS(syscall(SYS_delete_module, "softib", O_NONBLOCK));
}

/* Takes the option "type". */
TEST_CASE(adding_a_link)
{
	EACH_SHORTAGE(link_try_add_typed(0, 0, case_option("type"))) {
		link_delete(0);
		expect_control_device(false);
	}
}

static int try_write(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY), error = error_of(fd < 0 ? fd : write(fd, text, strlen(text)));

	close(fd);
	return error;
}

static void add_folder(const char *path)
{
	EACH_SHORTAGE(error_of(mkdir(path, 0755)))
		CHECK_SYS(rmdir(path));
	CHECK_SYS(mkdir(path, 0755));
}

/* For the files that take no memory of the driver's. */
static void set(const char *path, const char *text)
{
	CHECK_EQ(try_write(path, text), 0);
}

static void enable(const char *path)
{
	EACH_SHORTAGE(try_write(path, "1"))
		set(path, "0");
	set(path, "1");
}

/* Takes the option "fabric", its folder. It leaves a stub and two HCAs on one switch. */
TEST_CASE(building_a_fabric)
{
	CHECK_SYS(chdir(case_option("fabric")));
	add_folder("switch");
	set("switch/type", "switch");
	EACH_SHORTAGE(try_write("switch/ports", "4"))
		set("switch/ports", "1");
	set("switch/ports", "4");
	enable("switch/enable");

	add_folder("stub");
	set("stub/type", "stub");
	add_folder("stub/1");
	set("stub/1/peer", "switch/3");
	enable("stub/enable");

	add_folder("hca0");
	add_folder("hca0/1");
	set("hca0/1/peer", "switch/1");
	enable("hca0/enable");

	CHECK_SYS(mkdir("hca1", 0755));
	CHECK_SYS(mkdir("hca1/1", 0755));
	set("hca1/1/peer", "switch/2");
	set("hca1/enable", "1");

	EACH_SHORTAGE(try_write("hca1/1/shape", "rate=1gbit"))
		set("hca1/1/shape", "\n");
	set("hca1/1/shape", "rate=1gbit");

	CHECK_SYS(mkdir("switch/4", 0755));
	EACH_SHORTAGE(try_write("switch/4/tunnel", "to=127.0.0.1:9 port=14791 token=short-of-memory"))
		set("switch/4/tunnel", "\n");
}
