# SPDX-License-Identifier: GPL-2.0
#
# Builds the guests' test programs into $(O): NAME.c becomes check-NAME, linked with lib/.

O ?= ../../../.build/programs

# Failures print a stack trace, which needs -g and fixed addresses. The option macros of lib/
# override their defaults with later initializers.
CFLAGS := -std=gnu17 -O1 -g -pthread -Wall -Wextra -Werror -Wno-override-init \
	  -Wmissing-prototypes -Wshadow
CPPFLAGS := -D_GNU_SOURCE -I../../../rust/sys/uapi -MMD -MP
LDFLAGS := -no-pie -pthread
LDLIBS := -libverbs -libumad -lz

programs := $(patsubst %.c,$(O)/check-%,$(wildcard *.c))
library := $(patsubst %.c,$(O)/obj/%.o,$(wildcard lib/*.c))

.PHONY: all
.SECONDARY:

all: $(programs) $(O)/mpi-ranks

$(O)/mpi-ranks: mpi/ranks.c Makefile
	@mkdir -p $(@D)
	mpicc $(CFLAGS) -o $@ $<

$(O)/check-%: $(O)/obj/%.o $(library)
	$(CC) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(O)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

-include $(wildcard $(O)/obj/*.d $(O)/obj/lib/*.d)
