/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "info.h"
#include "status.h"

#include <tools/common/output.h>

#include <stdlib.h>
#include <sys/mman.h>

static void info_gather(info_t *info)
{
    int status = info_in_child(info, info_survey_machine);

    if (status != 0) {
        INFO_SET(info->machine.error, "the process that asked Level Zero %s",
                 info_describe_end(status));
    }

    status = info_in_child(info, info_examine_plugin);
    if (status != 0) {
        info->plugin.state = "failed";
        info->plugin.works = false;
        INFO_SET(info->plugin.reason, "the process that started UCX %s",
                 info_describe_end(status));
        INFO_SET(info->plugin.remedy,
                 "UCX_LOG_LEVEL=debug shows how far it came.");
    }
}

static void info_validate_gpus(const info_t *info)
{
    unsigned count = info->machine.num_gpus;

    if ((count > 0) && ((info->options.gpus >> (count - 1)) > 1)) {
        info_reject("--gpus takes numbers from 0 to %u here", count - 1);
    }
}

int main(int argc, char **argv)
{
    info_t *info = mmap(NULL, sizeof(*info), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool is_well;

    ze_tool_output_open();
    if (info == MAP_FAILED) {
        info_fail("no memory for the results");
    }
    info_parse_options(argc, argv, &info->options);
    if (info->options.pid != 0) {
        info_show_status(&info->options);
        return EXIT_SUCCESS;
    }

    /* Unless a pod takes part, both ends are in this network namespace. */
    if (!info_has_pod(&info->options)) {
        setenv("UCX_NET_DEVICES", "lo", 0);
    }

    info_gather(info);
    info_validate_gpus(info);
    if (!info->options.json) {
        info_print_text(info);
    }

    /* Without ze_copy, UCX would take GPU addresses for host memory. */
    if (info->options.check && info->plugin.works) {
        info_check(info);
    }

    if (info->options.json) {
        info_print_json(info);
    } else if (info->options.check) {
        info_print_check_text(info);
    }
    if ((fflush(stdout) != 0) || ferror(stdout)) {
        info_fail("cannot write the report");
    }

    is_well = info->plugin.works && (info->machine.error[0] == '\0') &&
              (info->check.num_bad == 0);
    return is_well ? EXIT_SUCCESS : EXIT_FAILURE;
}
