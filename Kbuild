# SPDX-License-Identifier: GPL-2.0

obj-m := softib.o
softib-y := rust/softib.o rust/sys/shims.o

# Only Rust calls the shims, so they have no prototypes.
CFLAGS_REMOVE_rust/sys/shims.o := -Wmissing-prototypes -Wmissing-declarations

# See rust/sys/compat.
series := linux_$(VERSION)_$(PATCHLEVEL)
rustflags-y += --cfg=$(series)
bindgen_parameters := $(src)/rust/sys/bindgen_parameters $(wildcard $(src)/rust/sys/compat/$(series).bindgen)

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
	$(BINDGEN) $< $(shell grep -hEv '^#|^$$' $(bindgen_parameters)) \
		-o $@ -- $(bindgen_c_flags)

$(obj)/$(bindings): $(src)/rust/sys/shims.c $(bindgen_parameters) FORCE
	$(call if_changed_dep,softib_bindgen)

$(obj)/rust/softib.o: $(obj)/$(bindings)

# With RUSTDOC_OUTPUT=DIR, also the documentation. The kernel has no such rule for a module.
quiet_cmd_softib_rustdoc = RUSTDOC $(RUSTDOC_OUTPUT)
      cmd_softib_rustdoc = RUST_MODFILE=softib $(RUSTDOC) $(rust_flags) -Dwarnings \
	-Zcrate-attr=no_std -Zcrate-attr='feature($(rust_allowed_features))' -Zunstable-options \
	--extern kernel --extern pin_init --extern zerocopy --extern zerocopy_derive \
	-L $(objtree)/rust --sysroot=/dev/null \
	--document-private-items --output $(RUSTDOC_OUTPUT) $< && touch $@

ifdef RUSTDOC_OUTPUT
always-y += rustdoc.stamp
endif

$(obj)/rustdoc.stamp: $(src)/rust/softib.rs $(obj)/rust/softib.o
	$(call cmd,softib_rustdoc)
