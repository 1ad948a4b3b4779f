/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Open MPI does not tell a reduction function which table entry it was called
 * for, so each entry needs a function of its own. These macros call another for
 * each of a range of octal numbers, which can be part of a name.
 */

#ifndef MCA_ZE_REPEAT_H
#define MCA_ZE_REPEAT_H

/* clang-format off */
#define MCA_ZE_REPEAT_8(_, _n) \
    _(_n##0) _(_n##1) _(_n##2) _(_n##3) _(_n##4) _(_n##5) _(_n##6) _(_n##7)

#define MCA_ZE_REPEAT_43(_) \
    MCA_ZE_REPEAT_8(_, 00) MCA_ZE_REPEAT_8(_, 01) MCA_ZE_REPEAT_8(_, 02) \
    MCA_ZE_REPEAT_8(_, 03) MCA_ZE_REPEAT_8(_, 04) _(050) _(051) _(052)

#define MCA_ZE_REPEAT_64(_, _n) \
    MCA_ZE_REPEAT_8(_, _n##0) MCA_ZE_REPEAT_8(_, _n##1) \
    MCA_ZE_REPEAT_8(_, _n##2) MCA_ZE_REPEAT_8(_, _n##3) \
    MCA_ZE_REPEAT_8(_, _n##4) MCA_ZE_REPEAT_8(_, _n##5) \
    MCA_ZE_REPEAT_8(_, _n##6) MCA_ZE_REPEAT_8(_, _n##7)

#define MCA_ZE_REPEAT_256(_) \
    MCA_ZE_REPEAT_64(_, 00) MCA_ZE_REPEAT_64(_, 01) \
    MCA_ZE_REPEAT_64(_, 02) MCA_ZE_REPEAT_64(_, 03)
/* clang-format on */

#endif
