# SPDX-License-Identifier: GPL-2.0
#
# Finds out what the kernel has by compiling against it, since distributions backport. For Kbuild.

features := $(compat)/features
targets += $(features).cfg $(features).h

rust_probes = $(shell sed -n 's/^.\[cfg(probe = "\(.*\)")\]$$/\1/p' $(src)/$(compat)/probes.rs)
c_probes = $(shell sed -n 's/^.ifdef PROBE_//p' $(src)/$(compat)/probes.c)
probe_rust = $(rust_common_cmd) --cap-lints allow --emit=metadata=$(tmp-target) $(src)/$(compat)/probes.rs
probe_c = $(CC) $(c_flags) -w -fsyntax-only $(src)/$(compat)/probes.c

# Each file is first compiled with no probe, so that a broken compiler is not taken for an old kernel.
quiet_cmd_softib_probe = PROBE   $@
      cmd_softib_probe = mkdir -p $(@D); $(probe_rust); $(probe_c); { \
	for name in $(rust_probes); do \
		if $(probe_rust) --cfg "probe=\"$$name\"" 2>/dev/null; then echo --cfg=has_$$name; fi; done; \
	for name in $(c_probes); do \
		if $(probe_c) -DPROBE_$$name 2>/dev/null; then echo --cfg=has_$$name; fi; done; \
	} >$@; rm -f $(tmp-target) $(depfile)

$(obj)/$(features).cfg: $(addprefix $(src)/$(compat)/,probes.rs probes.c) $(objtree)/rust/libkernel.rmeta FORCE
	+$(call if_changed,softib_probe)

quiet_cmd_softib_features_h = GEN     $@
      cmd_softib_features_h = sed 's/^--cfg=has_/$(pound)define HAS_/' $< >$@

$(obj)/$(features).h: $(obj)/$(features).cfg FORCE
	$(call if_changed,softib_features_h)
