#!/bin/sh
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Installs or removes the modules: modules.sh install|uninstall FOLDER NAME...
# make runs it in the build folder. FOLDER may hold UCX's own modules of the
# same names, and none of those is ever written over or removed.
set -eu

action=$1 folder=$2
shift 2
# UCX does not look into subfolders, nor does ldconfig.
saved=$folder/replaced-by-ucx-ze

say() {
    echo "ucx-ze: $*" >&2
}

exists() {
    [ -e "$1" ] || [ -L "$1" ]
}

# The first text is from src/abi/mark.c. Modules without it have the second.
is_ours() {
    grep -qsF -e 'a module of ucx-ze' \
        -e 'another UCX in this process loaded the plugin first' "$1"
}

# Links come first, as a link is ours only while its target is.
file_names() {
    for name; do
        echo "$name.so" "$name.so.0" "$name.so.0.0.0"
    done
}

foreign_files() {
    for file in $(file_names "$@"); do
        if exists "$folder/$file" && ! is_ours "$folder/$file"; then
            printf ' %s' "$file"
        fi
    done
}

set_aside() {
    if [ "${REPLACE_UCX_MODULES:-}" != yes ]; then
        say "no module was installed, as $folder has UCX's own:$1"
        say "run 'make install REPLACE_UCX_MODULES=yes' to set them aside" \
            "until 'make uninstall', or install in another prefix and set" \
            "UCX_PLUGIN_PATH."
        exit 1
    fi

    mkdir -p "$saved"
    for file in $1; do
        mv -f "$folder/$file" "$saved/$file"
        say "moved UCX's $file to $saved"
    done
}

put_back() {
    if exists "$folder/$1"; then
        say "UCX has installed $1 again; the earlier one stays in $saved"
    else
        mv "$saved/$1" "$folder/$1"
        say "put UCX's $1 back"
    fi
}

install_modules() {
    foreign=$(foreign_files "$@")
    [ -z "$foreign" ] || set_aside "$foreign"

    (umask 022 && mkdir -p "$folder")
    for name; do
        echo " $INSTALL .libs/$name.so.0.0.0 '$folder'"
        $INSTALL ".libs/$name.so.0.0.0" "$folder/$name.so.0.0.0"
        ln -sf "$name.so.0.0.0" "$folder/$name.so.0"
        ln -sf "$name.so.0.0.0" "$folder/$name.so"
    done
}

uninstall_modules() {
    for file in $(file_names "$@"); do
        if is_ours "$folder/$file"; then
            echo " rm '$folder/$file'"
            rm -f "$folder/$file"
        fi
        if exists "$saved/$file"; then
            put_back "$file"
        fi
    done
    [ ! -d "$saved" ] || rmdir --ignore-fail-on-non-empty "$saved"
}

"${action}_modules" "$@"
