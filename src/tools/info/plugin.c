/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Starts UCX as an application does, and if the plugin's transports are then
 * missing, finds the first cause. Each step returns whether all is well so far.
 */

#include "info.h"

#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>
#include <uct/api/uct.h>

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define INFO_MODULE "libuct_ze"

/* A function of libucs */
#define INFO_UCS_SYMBOL "ucs_load_modules"

#define INFO_SET_PATH \
    "Set UCX_PLUGIN_PATH to the folder of the plugin's modules, which " \
    "'pkg-config --variable=plugindir ucx-ze' prints."

#define INFO_BLAME(_plugin, _state, _remedy, ...) \
    (INFO_SET((_plugin)->reason, __VA_ARGS__), \
     INFO_SET((_plugin)->remedy, "%s", _remedy), (_plugin)->state = (_state), \
     false)

static const char *info_other_ucx_remedy(void)
{
    static char remedy[INFO_MAX_TEXT];
    const char *nixl = getenv(INFO_NIXL_VARIABLE);

    if (getenv(INFO_LIBUCX_VARIABLE) != NULL) {
        return "This is the UCX of the libucx wheel, and the plugin needs 1.22 "
               "or 1.23: pip install 'libucx-cu12>=1.22,<1.24', or "
               "libucx-cu13. "
               "If ucxx asks for an older one, it must not be given GPU "
               "memory.";
    }
    if (nixl == NULL) {
        return "Use a release of UCX 1.22 or 1.23.";
    }
    INFO_SET(remedy,
             "NIXL %s loads this UCX. The wheels of NIXL 1.4.1 to 1.5 hold UCX "
             "1.22 or 1.23, which the plugin needs: pip install "
             "'nixl>=1.4.1,<1.6'",
             nixl);
    return remedy;
}

static int info_note_module(struct dl_phdr_info *library, size_t size,
                            void *arg)
{
    info_plugin_t *plugin = arg;

    if (strstr(library->dlpi_name, "/" INFO_MODULE ".so") != NULL) {
        INFO_SET(plugin->path, "%s", library->dlpi_name);
    }
    return plugin->path[0] != '\0';
}

/* Returns NULL if UCX has no ze_ipc. */
static uct_component_h info_find_component(void)
{
    uct_component_h *components, found = NULL;
    unsigned count;

    if (uct_query_components(&components, &count) != UCS_OK) {
        return NULL;
    }
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr = {.field_mask =
                                             UCT_COMPONENT_ATTR_FIELD_NAME};

        if ((uct_component_query(components[i], &attr) == UCS_OK) &&
            (strcmp(attr.name, "ze_ipc") == 0)) {
            found = components[i];
        }
    }
    uct_release_component_list(components);
    return found;
}

/* A plugin that refuses this UCX says why only on standard error. */
static bool info_load_modules(char refusal[INFO_MAX_TEXT])
{
    int file = memfd_create("stderr", 0), saved = dup(STDERR_FILENO);
    bool is_caught =
            (file >= 0) && (saved >= 0) && (dup2(file, STDERR_FILENO) >= 0);
    bool is_found = info_find_component() != NULL;

    if (is_caught) {
        dup2(saved, STDERR_FILENO);
        if (pread(file, refusal, INFO_MAX_TEXT - 1, 0) > 0) {
            fputs(refusal, stderr);
        }
    }
    return is_found;
}

/* By name, as another UCX has another layout. UCX may write nothing. */
static const char *info_setting(const char *name, char value[PATH_MAX])
{
    value[0] = '\0';
    ucs_global_opts_get_value(name, value, PATH_MAX);
    return value;
}

/* Finds the file that UCX tries first. Its ending must be that of libucs. */
static bool info_find_module(char name[NAME_MAX], char path[PATH_MAX])
{
    char first[PATH_MAX], last[PATH_MAX], folders[3 * PATH_MAX];
    const char *ending = ".so", *file = "";
    char *rest  = folders;
    Dl_info ucs = {.dli_fname = file};

    if (dladdr(dlsym(RTLD_DEFAULT, INFO_UCS_SYMBOL), &ucs) != 0) {
        file   = basename(ucs.dli_fname);
        ending = strchrnul(file, '.');
    }
    info_format(name, NAME_MAX, INFO_MODULE "%s", ending);
    INFO_SET(folders, "%s:%.*sucx:%s", info_setting("PLUGIN_PATH", first),
             (int)(file - ucs.dli_fname), ucs.dli_fname,
             info_setting("MODULE_DIR", last));

    while (rest != NULL) {
        info_format(path, PATH_MAX, "%s/%s", strsep(&rest, ":"), name);
        if (access(path, F_OK) == 0) {
            return true;
        }
    }
    return false;
}

static bool info_check_file(info_plugin_t *plugin)
{
    char name[NAME_MAX], path[PATH_MAX], value[PATH_MAX];

    if (info_find_module(name, path)) {
        return (dlopen(path, RTLD_LAZY) != NULL) ||
               INFO_BLAME(plugin, "dlopen_failed",
                          "Install or add to LD_LIBRARY_PATH what it lacks, "
                          "or build and install the plugin again.",
                          "UCX cannot open %s: %s", path, dlerror());
    }
    if (*info_setting("PLUGIN_PATH", value) == '\0') {
        return INFO_BLAME(plugin, "not_found", INFO_SET_PATH,
                          "UCX_PLUGIN_PATH is not set, and UCX's own folder "
                          "has no %s",
                          name);
    }
    return INFO_BLAME(plugin, "not_found", INFO_SET_PATH,
                      "there is no %s in UCX_PLUGIN_PATH=%s", name, value);
}

static bool info_check_loaded(info_plugin_t *plugin)
{
    char value[PATH_MAX];
    void *module;

    if ((plugin->path[0] == '\0') &&
        (strcmp(info_setting("MODULES", value), "all") != 0)) {
        return INFO_BLAME(plugin, "ruled_out",
                          "Unset UCX_MODULES, or let it allow ze.",
                          "UCX_MODULES=%s leaves out ze", value);
    }
    if (plugin->path[0] == '\0') {
        return INFO_BLAME(plugin, "not_found",
                          "Make the folder of the modules readable.",
                          "UCX cannot list the folder of " INFO_MODULE);
    }

    /*
     * UCX's own has the same file name, but it links to libucs. Ours does so
     * only if it was built in UCX's tree, and then says so.
     */
    module = dlopen(plugin->path, RTLD_LAZY | RTLD_NOLOAD);
    return ((module != NULL) && ((dlsym(module, INFO_UCS_SYMBOL) == NULL) ||
                                 (dlsym(module, "uct_ze_in_tree") != NULL))) ||
           INFO_BLAME(plugin, "other_module",
                      INFO_SET_PATH " It must come first there.",
                      "UCX loaded %s, which is not this plugin but UCX's own "
                      "ze module",
                      plugin->path);
}

static bool info_check_module(info_plugin_t *plugin)
{
    char refusal[INFO_MAX_TEXT] = "", value[PATH_MAX];
    bool has_component          = info_load_modules(refusal);
    const char *cause           = strstr(refusal, "because ");

    dl_iterate_phdr(info_note_module, plugin);
    if (ucs_global_opts_get_value("PLUGIN_PATH", value, sizeof(value)) ==
        UCS_ERR_NO_ELEM) {
        return INFO_BLAME(plugin, "unsupported_ucx", info_other_ucx_remedy(),
                          "UCX %s loads no plugins", ucp_get_version_string());
    }
    if (!info_check_file(plugin) || !info_check_loaded(plugin)) {
        return false;
    }

    if (has_component) {
        return true;
    }
    if ((cause == NULL) || (*cause == '\0')) {
        return INFO_BLAME(plugin, "unsupported_ucx", info_other_ucx_remedy(),
                          "the plugin refuses this UCX");
    }
    return INFO_BLAME(plugin, "unsupported_ucx", info_other_ucx_remedy(),
                      "the plugin refuses this UCX, %.*s",
                      (int)strcspn(cause, "\n"), cause);
}

/* Names a render node that the user may not open, if there is one. */
static bool info_find_closed_node(char node[PATH_MAX])
{
    bool is_found = false;
    glob_t nodes;

    if (glob("/dev/dri/renderD*", 0, NULL, &nodes) != 0) {
        return false;
    }
    for (size_t i = 0; !is_found && (i < nodes.gl_pathc); ++i) {
        info_format(node, PATH_MAX, "%s", nodes.gl_pathv[i]);
        is_found = access(node, R_OK | W_OK) != 0;
    }
    globfree(&nodes);
    return is_found;
}

static const char *info_remedy_for_mask(const char *mask)
{
    const char *hierarchy = getenv("ZE_FLAT_DEVICE_HIERARCHY");

    if ((strchr(mask, '.') != NULL) &&
        ((hierarchy == NULL) || (strcmp(hierarchy, "COMPOSITE") != 0))) {
        return "Only under ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE does an entry "
               "such as 0.1 name a tile. Set that, or number the tiles of all "
               "cards from 0 on.";
    }
    return "Unset ZE_AFFINITY_MASK, or name a GPU that exists.";
}

static bool info_check_gpus(info_plugin_t *plugin, unsigned num_gpus)
{
    const char *mask = getenv("ZE_AFFINITY_MASK");
    char node[PATH_MAX];

    if (num_gpus > 0) {
        return true;
    }
    if (info_find_closed_node(node)) {
        return INFO_BLAME(plugin, "no_gpu",
                          "Join the group that owns it, which is often render.",
                          "Level Zero finds no GPU, and you may not open %s",
                          node);
    }
    if ((mask != NULL) && (*mask != '\0')) {
        return INFO_BLAME(plugin, "no_gpu", info_remedy_for_mask(mask),
                          "Level Zero finds no GPU under ZE_AFFINITY_MASK=%s",
                          mask);
    }
    return INFO_BLAME(plugin, "no_gpu",
                      "Install Intel's Level Zero driver, libze_intel_gpu. A "
                      "container also needs /dev/dri.",
                      "Level Zero finds no GPU");
}

/* Returns the first of the plugin's transports that UCP lacks, or NULL. */
static const char *info_missing_transport(ucp_context_h context)
{
    const char *missing = NULL;
    char *text          = NULL;
    size_t size         = 0;
    FILE *stream        = open_memstream(&text, &size);

    if (stream == NULL) {
        info_fail("no memory for UCP's resources");
    }
    ucp_context_print_info(context, stream);
    fclose(stream);

    if (strstr(text, " ze_copy/") == NULL) {
        missing = "ze_copy";
    } else if (strstr(text, " ze_ipc/") == NULL) {
        missing = "ze_ipc";
    }
    free(text);
    return missing;
}

static bool info_check_transports(info_plugin_t *plugin, ucp_context_h context,
                                  const char *message)
{
    const char *missing = info_missing_transport(context);
    const char *tls = getenv("UCX_TLS"), *devices = getenv("UCX_ACC_DEVICES");

    if (missing == NULL) {
        return true;
    }
    if (*message != '\0') {
        return INFO_BLAME(plugin, "failed",
                          "UCX_LOG_LEVEL=diag shows each call that failed.",
                          "UCX has no %s: %s", missing, message);
    }
    if ((devices != NULL) && (strcmp(devices, "all") != 0)) {
        return INFO_BLAME(plugin, "ruled_out", "Unset UCX_ACC_DEVICES.",
                          "UCX_ACC_DEVICES=%s leaves out %s", devices, missing);
    }
    if ((tls != NULL) && (strcmp(tls, "all") != 0)) {
        return INFO_BLAME(plugin, "ruled_out",
                          "Unset UCX_TLS, or let it allow ze, as in "
                          "UCX_TLS=sm,self,tcp,ze.",
                          "UCX_TLS=%s leaves out %s", tls, missing);
    }
    return INFO_BLAME(plugin, "ruled_out",
                      "Look for UCX_TLS in what 'ucx_info -c' prints, and in "
                      "ucx.conf.",
                      "UCP does not use %s", missing);
}

static bool info_check_start(info_plugin_t *plugin, ucs_status_t status,
                             const char *message)
{
    return (status == UCS_OK) ||
           INFO_BLAME(plugin, "failed",
                      "Correct the setting that is named, if any. "
                      "UCX_LOG_LEVEL=diag shows more.",
                      "UCP does not start: %s",
                      (*message != '\0') ? message : ucs_status_string(status));
}

static bool info_check_ucp(info_plugin_t *plugin)
{
    static info_message_t caught;
    const char *message        = caught.text;
    ucp_params_t features      = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                  .features   = UCP_FEATURE_RMA};
    ucp_worker_params_t params = {.field_mask = 0};
    ucp_context_h context;
    ucp_worker_h worker;
    bool works;

    info_catch_message(&caught);
    if (!info_check_start(plugin, ucp_init(&features, NULL, &context),
                          message)) {
        return false;
    }

    works = info_check_transports(plugin, context, message) &&
            info_check_start(plugin,
                             ucp_worker_create(context, &params, &worker),
                             message);
    if (works) {
        ucp_worker_destroy(worker);
    }
    ucp_cleanup(context);

    if (works && (*message != '\0')) {
        fprintf(stderr, "ucx_ze_info: %s\n", message);
    }
    return works;
}

/* Through UCX, as they may come from ucx.conf. */
static void info_read_settings(info_plugin_t *plugin)
{
    uct_md_config_t *config;

    if (uct_md_config_read(info_find_component(), NULL, NULL, &config) ==
        UCS_OK) {
        uct_config_get(config, "ZE_STAGE_PAIRS", plugin->staged,
                       sizeof(plugin->staged));
        uct_config_get(config, "SOCKET_DIR", plugin->socket_dir,
                       sizeof(plugin->socket_dir));
        uct_config_release(config);
    }
}

void info_examine_plugin(info_t *info)
{
    info_plugin_t *plugin = &info->plugin;

    plugin->state = "loaded";
    plugin->works = info_check_module(plugin) &&
                    info_check_gpus(plugin, info->machine.num_gpus) &&
                    info_check_ucp(plugin);
    if (!plugin->works) {
        /* An old NIXL's UCX may crash at exit, which would hide the cause. */
        fflush(NULL);
        _exit(EXIT_SUCCESS);
    }
    info_read_settings(plugin);
}
