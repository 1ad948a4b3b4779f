/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * xe_backdate FILE...: lets ELF files that were linked with a newer glibc than
 * this machine's load on it, by editing what they ask the dynamic linker for.
 * Their code is not touched, nor is a file that loads as it is.
 *
 * This works because Intel's libraries use nothing new, only new editions of
 * old functions: strtol and sscanf that also read binary numbers, and maths
 * functions with other error handling. The alternative, running on the newer
 * glibc, would need a wrapper around every exec.
 */

#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XE_GLIBC_PREFIX "GLIBC_"
#define XE_C23_PREFIX   "__isoc23_"

typedef struct {
    Elf64_Sym *symbols;
    size_t symbol_count;
    Elf64_Versym *versions; /* of each symbol */
    const char *strings;
} xe_elf_t;

static void *xe_at(void *base, size_t offset)
{
    return (char *)base + offset;
}

static bool xe_has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool xe_is_too_new(const xe_elf_t *elf, const Elf64_Vernaux *version)
{
    const char *name = elf->strings + version->vna_name;

    return xe_has_prefix(name, XE_GLIBC_PREFIX "2.") &&
           (strverscmp(name + strlen(XE_GLIBC_PREFIX), gnu_get_libc_version()) >
            0);
}

/*
 * Lets the symbols of a version bind to any edition. The hash table leaves out
 * undefined symbols, so they can be renamed.
 */
static void xe_unversion_symbols(const xe_elf_t *elf, Elf64_Versym version)
{
    for (size_t i = 0; i < elf->symbol_count; i++) {
        Elf64_Sym *symbol = &elf->symbols[i];

        if (elf->versions[i] != version) {
            continue;
        }

        elf->versions[i] = VER_NDX_GLOBAL;
        if (xe_has_prefix(elf->strings + symbol->st_name, XE_C23_PREFIX)) {
            symbol->st_name += strlen(XE_C23_PREFIX);
        }
    }
}

static Elf64_Vernaux *xe_next_version(Elf64_Vernaux *version)
{
    return (version->vna_next == 0) ? NULL : xe_at(version, version->vna_next);
}

/*
 * Among the versions needed of one library, makes each that is too new a repeat
 * of one that is not.
 */
static void xe_backdate_versions(const xe_elf_t *elf, Elf64_Vernaux *first)
{
    Elf64_Vernaux *old = first;

    while (xe_is_too_new(elf, old)) {
        if (old->vna_next == 0) {
            errx(EXIT_FAILURE, "no older version can stand in for %s",
                 elf->strings + old->vna_name);
        }
        old = xe_at(old, old->vna_next);
    }

    for (Elf64_Vernaux *version = first; version != NULL;
         version                = xe_next_version(version)) {
        if (xe_is_too_new(elf, version)) {
            xe_unversion_symbols(elf, version->vna_other);
            version->vna_name = old->vna_name;
            version->vna_hash = old->vna_hash;
        }
    }
}

static const Elf64_Shdr *xe_section(Elf64_Ehdr *file, Elf64_Word type)
{
    const Elf64_Shdr *sections = xe_at(file, file->e_shoff);

    for (size_t i = 0; i < file->e_shnum; i++) {
        if (sections[i].sh_type == type) {
            return &sections[i];
        }
    }
    errx(EXIT_FAILURE, "the file has no section of type 0x%x", type);
}

static void xe_backdate(Elf64_Ehdr *file)
{
    const Elf64_Shdr *sections = xe_at(file, file->e_shoff);
    const Elf64_Shdr *symbols  = xe_section(file, SHT_DYNSYM);
    const Elf64_Shdr *versions = xe_section(file, SHT_GNU_versym);
    const Elf64_Shdr *needs    = xe_section(file, SHT_GNU_verneed);
    Elf64_Verneed *library     = xe_at(file, needs->sh_offset);
    xe_elf_t elf;

    elf.symbols      = xe_at(file, symbols->sh_offset);
    elf.symbol_count = symbols->sh_size / sizeof(Elf64_Sym);
    elf.versions     = xe_at(file, versions->sh_offset);
    elf.strings      = xe_at(file, sections[symbols->sh_link].sh_offset);

    for (size_t i = 0; i < needs->sh_info; i++) {
        xe_backdate_versions(&elf, xe_at(library, library->vn_aux));
        library = xe_at(library, library->vn_next);
    }
}

static void xe_backdate_path(const char *path)
{
    int fd = open(path, O_RDWR);
    struct stat status;
    Elf64_Ehdr *file;

    if ((fd < 0) || (fstat(fd, &status) != 0)) {
        err(EXIT_FAILURE, "%s", path);
    }

    file = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                0);
    if (file == MAP_FAILED) {
        err(EXIT_FAILURE, "%s", path);
    }
    if ((memcmp(file->e_ident, ELFMAG, SELFMAG) != 0) ||
        (file->e_machine != EM_X86_64)) {
        errx(EXIT_FAILURE, "%s is not an x86-64 ELF file", path);
    }

    xe_backdate(file);
    munmap(file, status.st_size);
    close(fd);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        xe_backdate_path(argv[i]);
    }
    return EXIT_SUCCESS;
}
