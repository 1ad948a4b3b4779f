# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# Like src/Makefile.am, this only sets variables.

# For a plain -lucp, libtool would read libucp.la. In PyPI's libucx that file
# names folders of the machine that built it.
UCP_LIBS = $(UCX_LDFLAGS) -l:libucp.so -l:libuct.so -l:libucs.so -l:libucm.so

# What the tools and the tests share. The first needs no UCX library.
noinst_LTLIBRARIES   += libtoolgpu.la libtoolucp.la
libtoolgpu_la_LIBADD  = $(ZE_LIBS)
libtoolgpu_la_SOURCES = src/tools/common/gpu.c src/tools/common/gpu.h
libtoolucp_la_LIBADD  = libtoolgpu.la $(UCP_LIBS)
libtoolucp_la_SOURCES = \
	src/tools/common/blocks.c \
	src/tools/common/blocks.h \
	src/tools/common/child.c \
	src/tools/common/child.h \
	src/tools/common/counters.c \
	src/tools/common/counters.h \
	src/tools/common/json.c \
	src/tools/common/json.h \
	src/tools/common/link.c \
	src/tools/common/link.h \
	src/tools/common/pattern.c \
	src/tools/common/pattern.h

module_LTLIBRARIES           += libucx_perftest_ze.la
libucx_perftest_ze_la_LDFLAGS = $(MODULE_LDFLAGS)
libucx_perftest_ze_la_LIBADD  = libabi.la libtoolgpu.la
libucx_perftest_ze_la_SOURCES = \
	src/tools/perf/ze/ze_alloc.c \
	src/tools/perf/ze/ze_args.c \
	src/tools/perf/ze/ze_args.h

bin_PROGRAMS        += ucx_ze_bench
ucx_ze_bench_LDADD   = libtoolucp.la -ldl
ucx_ze_bench_SOURCES = \
	src/tools/bench/bare.c \
	src/tools/bench/bare.h \
	src/tools/bench/bench.h \
	src/tools/bench/busy.c \
	src/tools/bench/busy.h \
	src/tools/bench/cpu.c \
	src/tools/bench/cpu.h \
	src/tools/bench/cuda.c \
	src/tools/bench/cuda.h \
	src/tools/bench/ends.c \
	src/tools/bench/ends.h \
	src/tools/bench/fail.c \
	src/tools/bench/fail.h \
	src/tools/bench/main.c \
	src/tools/bench/options.c \
	src/tools/bench/plan.h \
	src/tools/bench/pool.c \
	src/tools/bench/pool.h \
	src/tools/bench/report.c \
	src/tools/bench/report_json.c \
	src/tools/bench/rows.c \
	src/tools/bench/run.c \
	src/tools/bench/sgl.c \
	src/tools/bench/sgl.h \
	src/tools/bench/transfer.c \
	src/tools/bench/transfer.h \
	src/tools/bench/turns.c \
	src/tools/bench/turns.h \
	src/tools/common/output.c \
	src/tools/common/output.h

bin_PROGRAMS       += ucx_ze_info
ucx_ze_info_LDADD   = libtoolucp.la libzeinit.la -ldl
ucx_ze_info_SOURCES = \
	src/tools/common/output.c \
	src/tools/common/output.h \
	src/tools/info/check.c \
	src/tools/info/copies.c \
	src/tools/info/info.h \
	src/tools/info/inspect.c \
	src/tools/info/machine.c \
	src/tools/info/main.c \
	src/tools/info/mask.c \
	src/tools/info/message.c \
	src/tools/info/notes.c \
	src/tools/info/options.c \
	src/tools/info/plugin.c \
	src/tools/info/pods.c \
	src/tools/info/print_check.c \
	src/tools/info/print_json.c \
	src/tools/info/print_metrics.c \
	src/tools/info/print_status.c \
	src/tools/info/print_text.c \
	src/tools/info/process.c \
	src/tools/info/stage.c \
	src/tools/info/status.h \
	src/tools/info/verdict.c
