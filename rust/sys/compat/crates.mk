# SPDX-License-Identifier: GPL-2.0
#
# Links the kernel's Rust crates into the module, unless the kernel exports them. For Kbuild.
# scripts/packaging/rust-metadata builds them.

# The compiler's version is part of each symbol, so any one of them tells.
crate_symbol := $(shell grep -som 1 '_R[A-Za-z0-9_]*6kernel[A-Za-z0-9_]*' $(objtree)/rust/exports_kernel_generated.h)
own_crates := $(and $(crate_symbol),$(wildcard $(objtree)/Module.symvers), \
	$(shell grep -qF $(crate_symbol) $(objtree)/Module.symvers || echo y))

ifeq ($(strip $(own_crates)),y)
softib_cfg += --cfg=own_crates
softib-y := $(compat)/linked.o rust/sys/shims.o
targets += rust/softib.o $(compat)/crates.o $(compat)/linked.o
$(obj)/rust/softib.o $(obj)/$(compat)/crates.o: private part-of-module := y

crates := $(filter-out %/exports.o %/build_error.o,$(wildcard $(objtree)/rust/*.o))

CFLAGS_$(compat)/crates.o := -I$(srctree)/rust -I$(objtree)/rust -ffunction-sections -fdata-sections
CFLAGS_REMOVE_$(compat)/crates.o := -Wmissing-prototypes -Wmissing-declarations $(CC_FLAGS_FTRACE)

# objtool's tables would refer to every function, so it sees only what is left.
OBJECT_FILES_NON_STANDARD_rust/softib.o := y
OBJECT_FILES_NON_STANDARD_$(compat)/crates.o := y

quiet_cmd_softib_link_crates = LD [M]  $@
      cmd_softib_link_crates = $(CONFIG_SHELL) $< $@ $(filter %.o,$^) \
	$(if $(objtool-enabled),; $(objtool) $(objtool-args) --link $@)

$(obj)/$(compat)/linked.o: $(src)/$(compat)/link-crates $(obj)/$(compat)/crates.o $(obj)/rust/softib.o $(crates) FORCE
	$(call if_changed,softib_link_crates)
endif
