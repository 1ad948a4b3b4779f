/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "bind.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MCA_ZE_LIBRARY "/libmpi.so.40"
#define MCA_ZE_VERSION "Open MPI v5.0."

#define MCA_ZE_FUNCTION_ROW(_name)        {#_name, (void **)&mca_ze_ompi._name},
#define MCA_ZE_VARIABLE_ROW(_type, _name) MCA_ZE_FUNCTION_ROW(_name)

mca_ze_ompi_t mca_ze_ompi;

static void *mca_ze_library;
static char mca_ze_reason[128];

/* clang-format off */
static const struct {
    const char *name;
    void **slot;
} mca_ze_symbols[] = {
    MCA_ZE_FUNCTIONS(MCA_ZE_FUNCTION_ROW)
    MCA_ZE_VARIABLES(MCA_ZE_VARIABLE_ROW)
    {.name = NULL}
};
/* clang-format on */

/* An executable that uses a library's variable holds the live copy. */
void *mca_ze_lookup(const char *name)
{
    void *address = dlsym(RTLD_DEFAULT, name);

    return (address != NULL) ? address : dlsym(mca_ze_library, name);
}

/* Open MPI 6.0 changes its frameworks, but not their version numbers. */
static int mca_ze_version_fits(void)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    __typeof__(PMPI_Get_library_version) *get_version;
    int length;

    get_version = dlsym(mca_ze_library, "PMPI_Get_library_version");
    return (get_version != NULL) && (get_version(text, &length) == 0) &&
           (strncmp(text, MCA_ZE_VERSION, strlen(MCA_ZE_VERSION)) == 0);
}

void mca_ze_objection_note(const char *problem, const char *name)
{
    if (mca_ze_objection() == NULL) {
        snprintf(mca_ze_reason, sizeof(mca_ze_reason), "%s %s", problem, name);
    }
}

const char *mca_ze_objection(void)
{
    return (mca_ze_reason[0] != '\0') ? mca_ze_reason : NULL;
}

/* Given only the name, UCX's hook of dlopen() may find another Open MPI's. */
static int mca_ze_find_library(struct dl_phdr_info *info, size_t size,
                               void *path_p)
{
    *(const char **)path_p = info->dlpi_name;
    return strstr(info->dlpi_name, MCA_ZE_LIBRARY) != NULL;
}

int mca_ze_bind(void)
{
    const char *path;

    if ((mca_ze_library == NULL) &&
        dl_iterate_phdr(mca_ze_find_library, (void *)&path)) {
        mca_ze_library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    }
    if ((mca_ze_library == NULL) || !mca_ze_version_fits()) {
        return OPAL_ERR_NOT_AVAILABLE;
    }

    for (unsigned i = 0; mca_ze_symbols[i].name != NULL; ++i) {
        *mca_ze_symbols[i].slot = mca_ze_lookup(mca_ze_symbols[i].name);
        if (*mca_ze_symbols[i].slot == NULL) {
            mca_ze_objection_note("lacks", mca_ze_symbols[i].name);
        }
    }
    return OPAL_SUCCESS;
}

int mca_ze_is_selected(void)
{
    return (mca_ze_objection() == NULL) &&
           (strcmp(mca_ze_ompi.opal_accelerator_base_selected_component
                           ->base_version.mca_component_name,
                   MCA_ZE_NAME) == 0);
}

bool mca_ze_uses_pml_ucx(void)
{
    return strcmp(mca_ze_ompi.mca_pml_base_selected_component
                          ->mca_component_name,
                  "ucx") == 0;
}

void *mca_ze_object_new(opal_class_t *cls, opal_class_t *parent)
{
    opal_object_t *object = calloc(1, cls->cls_sizeof);

    if (object == NULL) {
        return NULL;
    }

    cls->cls_parent = parent;
    mca_ze_ompi.opal_class_initialize(cls);
    object->obj_class           = cls;
    object->obj_reference_count = 1;
    for (unsigned i = 0; cls->cls_construct_array[i] != NULL; ++i) {
        cls->cls_construct_array[i](object);
    }
    return object;
}

void mca_ze_object_release(opal_object_t *object)
{
    if (--object->obj_reference_count > 0) {
        return;
    }

    for (unsigned i = 0; object->obj_class->cls_destruct_array[i] != NULL;
         ++i) {
        object->obj_class->cls_destruct_array[i](object);
    }
    free(object);
}
