# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# Builds the fuzzers. buildlib/fuzz runs it in .build/fuzzers, with ROOT set.
WORK    = $(ROOT)/.build
RUNTIME = $(WORK)/runtime
VPATH   = $(ROOT)

CC      = $(WORK)/fuzz/bin/clang-19

# UCX's ucs_offsetof() goes through a null pointer, and it casts callbacks.
SANITIZE = -fsanitize=fuzzer,address,undefined -fno-sanitize=null,function \
           -fno-sanitize-recover=all

CFLAGS   = -std=gnu11 -D_GNU_SOURCE -DUCT_ZE_ASSERTIONS=1 \
           -gline-tables-only -MMD -MP $(SANITIZE) \
           -I$(ROOT)/src -I$(WORK)/obj -isystem $(RUNTIME)/include
LDLIBS   = -L$(RUNTIME)/lib -Wl,-rpath,$(RUNTIME)/lib -luct -lucs -lze_loader

SOURCES = $(wildcard $(ROOT)/src/abi/*.c $(ROOT)/src/uct/ze/*/*.c \
                     $(ROOT)/src/uct/ze/*/*/*.c) \
          $(ROOT)/src/tools/common/gpu.c
OBJECTS = $(patsubst $(ROOT)/%.c,%.o,$(filter-out $(ROOT)/src/uct/ze/copy/%,$(SOURCES)))

.SECONDARY:

fuzz_%: test/fuzz/fuzz_%.o test/fuzz/fuzz.o plugin.a
	$(CC) $(SANITIZE) $^ $(LDLIBS) -o $@

fuzz_link: src/tools/common/link.o
fuzz_link: LDLIBS += -lucp

plugin.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

%.o: %.c test/fuzz/fuzz.mk
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d) $(wildcard test/fuzz/*.d src/tools/common/link.d)
