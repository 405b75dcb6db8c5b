# SPDX-License-Identifier: GPL-2.0

obj-m := softib.o
softib-y := rust/softib.o rust/sys/shims.o

# Only Rust calls the shims, so they have no prototypes.
CFLAGS_REMOVE_rust/sys/shims.o := -Wmissing-prototypes -Wmissing-declarations

bindings := rust/sys/bindings_generated.rs
targets += $(bindings)
export SOFTIB_BINDINGS := $(abspath $(obj)/$(bindings))

# bindgen parses with libclang, which does not know all of GCC's flags. These are the ones that
# decide what the headers declare and how it is laid out.
bindgen_c_flags = $(LINUXINCLUDE) $(NOSTDINC_FLAGS) $(KBUILD_CPPFLAGS) $(modname_flags) \
	$(filter -D% -std=% -m32 -m64 --target=% -fshort-wchar -funsigned-char -fms-% -fsanitize=kernel-%, \
		 $(_c_flags) $(modkern_cflags)) \
	-include $(srctree)/include/linux/compiler_types.h \
	-Wp,-MMD,$(depfile) -w -fno-builtin -D__BINDGEN__

quiet_cmd_softib_bindgen = BINDGEN $@
      cmd_softib_bindgen = mkdir -p $(@D); \
	$(BINDGEN) $< $(shell grep -Ev '^#|^$$' $(src)/rust/sys/bindgen_parameters) \
		-o $@ -- $(bindgen_c_flags)

$(obj)/$(bindings): $(src)/rust/sys/shims.c $(src)/rust/sys/bindgen_parameters FORCE
	$(call if_changed_dep,softib_bindgen)

$(obj)/rust/softib.o: $(obj)/$(bindings)
