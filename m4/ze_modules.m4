# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

dnl What the modules need of the machine, here and in UCX's tree alike.

dnl Linux 5.6 has these calls, but not every C library's headers.
AC_DEFUN([ZE_CHECK_SYSCALLS], [
    for ze_call in SYS_pidfd_open=434 SYS_pidfd_getfd=438; do
        AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <sys/syscall.h>]],
                                           [[return ${ze_call%=*};]])],
                          [], [SYSCALL_CPPFLAGS="$SYSCALL_CPPFLAGS -D$ze_call"])
    done
    AC_SUBST([SYSCALL_CPPFLAGS])
])

AC_DEFUN([ZE_CHECK_KERNEL_TOOLS], [
    AC_ARG_VAR([KERNEL_CLANG], [clang that compiles the gather kernel])
    AC_ARG_VAR([LLVM_SPIRV], [llvm-spirv of the same LLVM release])
    dnl llvm-spirv reads only the bitcode of its own release.
    for ze_suffix in -19 -20 -21 -18 -17 -16 ""; do
        test -n "$KERNEL_CLANG" && break
        AS_IF([ze_clang=`command -v clang$ze_suffix` &&
               ze_spirv=`command -v llvm-spirv$ze_suffix`],
              [KERNEL_CLANG=$ze_clang LLVM_SPIRV=$ze_spirv])
    done

    AC_MSG_CHECKING([for an OpenCL C to SPIR-V compiler])
    echo '__kernel void f(__global int *p) { *p = 1; }' >conftest.cl
    AS_IF([{ $KERNEL_CLANG -target spir64 -emit-llvm -c conftest.cl -o conftest.bc &&
             $LLVM_SPIRV conftest.bc -o conftest.spv; } >&AS_MESSAGE_LOG_FD 2>&1],
          [have_spirv=yes], [have_spirv=no])
    rm -f conftest.cl conftest.bc conftest.spv
    AC_MSG_RESULT([$have_spirv])
    AS_IF([test $have_spirv = no],
          [AC_MSG_WARN([without clang and llvm-spirv there is no gather kernel, and copy engines carry small blocks too])])
    AC_SUBST([have_spirv])
])
