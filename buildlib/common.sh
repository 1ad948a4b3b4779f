# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Paths and messages for the scripts in this folder. All that they fetch or
# build goes under .build; standard output is left to the user's command.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
work=$root/.build

say() {
    echo "ucx-ze: $*" >&2
}

die() {
    say "$@"
    exit 1
}

# step TEXT COMMAND...: announces COMMAND, and shows its output if it fails.
step() {
    local text=$1
    shift
    say "$text"
    "$@" >"$work/step.log" 2>&1 </dev/null && return
    tail -n 40 "$work/step.log" >&2
    die "$text failed; the whole log is $work/step.log"
}

# locked COMMAND...: one at a time, as the ranks of a job start together.
locked() {
    mkdir -p "$work"
    (
        flock 9
        "$@"
    ) 9>"$work/lock"
}

# A stamp holds the text that a finished step was made from.
stamp_is() {
    [[ -f $1 && $(<"$1") == "$2" ]]
}
