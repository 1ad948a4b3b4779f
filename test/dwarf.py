# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Reads types, constants and prototypes from a binary's debug information."""

from elftools.elf.elffile import ELFFile

TRANSPARENT = {
    "DW_TAG_typedef",
    "DW_TAG_const_type",
    "DW_TAG_volatile_type",
    "DW_TAG_restrict_type",
}
AGGREGATES = {"DW_TAG_structure_type", "DW_TAG_union_type"}


def name_of(die):
    attribute = die.attributes.get("DW_AT_name")
    return attribute.value.decode() if attribute else None


def strip(die):
    """The type behind typedefs and qualifiers, or None for void."""
    while die is not None and die.tag in TRANSPARENT:
        die = type_of(die)
    return die


def type_of(die):
    if "DW_AT_type" not in die.attributes:
        return None
    return strip(die.get_DIE_from_attribute("DW_AT_type"))


def size_of(die):
    if die is None:
        return 0
    if die.tag != "DW_TAG_array_type":
        return die.attributes["DW_AT_byte_size"].value
    size = size_of(type_of(die))
    for bounds in (child.attributes for child in die.iter_children()):
        if "DW_AT_count" in bounds:
            size *= bounds["DW_AT_count"].value
        else:
            size *= bounds["DW_AT_upper_bound"].value + 1
    return size


def members(die, base=0):
    """Maps each member to (offset, type), looking into anonymous ones."""
    found = {}
    for member in die.iter_children():
        if member.tag != "DW_TAG_member":
            continue
        location = member.attributes.get("DW_AT_data_member_location")
        offset = base + (location.value if location else 0)
        if name_of(member) is None:
            found.update(members(type_of(member), offset))
        else:
            found[name_of(member)] = (offset, type_of(member))
    return found


def parameters(function):
    return [
        child
        for child in function.iter_children()
        if child.tag == "DW_TAG_formal_parameter"
    ]


class Definitions:
    """What some binaries define at file scope, by name."""

    def __init__(self, paths, wanted=lambda file: True):
        """`wanted` says, by its path, whether to keep what a source declares."""
        self.types, self.constants, self.functions = {}, {}, {}
        for path in paths:
            with open(path, "rb") as stream:
                info = ELFFile(stream).get_dwarf_info()
            for unit in info.iter_CUs():
                files = self._files(info, unit)
                for die in unit.get_top_DIE().iter_children():
                    index = die.attributes.get("DW_AT_decl_file")
                    if index and wanted(files[index.value]):
                        self._add(die)

    @staticmethod
    def _files(info, unit):
        header = info.line_program_for_CU(unit).header
        first = 0 if header.version >= 5 else 1
        folders = [b""] * first + list(header.include_directory)
        return [""] * first + [
            (folders[entry.dir_index] + b"/" + entry.name).decode()
            for entry in header.file_entry
        ]

    def _add(self, die):
        if die.tag == "DW_TAG_enumeration_type":
            for child in die.iter_children():
                value = child.attributes["DW_AT_const_value"].value
                self.constants[name_of(child)] = value
        elif die.tag == "DW_TAG_subprogram":
            self.functions.setdefault(name_of(die), die)
        elif die.tag in AGGREGATES | {"DW_TAG_typedef"} and name_of(die):
            target = strip(die)
            if target is not None and "DW_AT_byte_size" in target.attributes:
                self.types.setdefault(name_of(die), target)
