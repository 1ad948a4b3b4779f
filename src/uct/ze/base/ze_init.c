#include "ze_init.h"

static uint32_t uct_ze_init_limit(uint32_t count)
{
    return (count < UCT_ZE_MAX_DRIVERS) ? count : UCT_ZE_MAX_DRIVERS;
}

uint32_t uct_ze_init_drivers(ze_driver_handle_t handles[UCT_ZE_MAX_DRIVERS])
{
    ze_init_driver_type_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
            .flags = ZE_INIT_DRIVER_TYPE_FLAG_GPU};
    uint32_t count = 0;

    /* zeInit() is second choice, as its flags stick for the application too. */
    if ((zeInitDrivers(&count, NULL, &desc) == ZE_RESULT_SUCCESS) &&
        (count > 0)) {
        count = uct_ze_init_limit(count);
        if ((zeInitDrivers(&count, handles, &desc) == ZE_RESULT_SUCCESS) &&
            (count > 0)) {
            return count;
        }
    }

    count = 0;
    if ((zeInit(0) != ZE_RESULT_SUCCESS) ||
        (zeDriverGet(&count, NULL) != ZE_RESULT_SUCCESS)) {
        return 0;
    }
    count = uct_ze_init_limit(count);
    return (zeDriverGet(&count, handles) == ZE_RESULT_SUCCESS) ? count : 0;
}

int uct_ze_init_hides_drivers(void)
{
    uint32_t count = 0;

    return (zeInit(0) == ZE_RESULT_SUCCESS) &&
           (zeDriverGet(&count, NULL) != ZE_RESULT_SUCCESS);
}

static int uct_ze_init_is_gpu_driver(ze_driver_handle_t driver)
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    ze_device_handle_t first;
    uint32_t count = 1;

    return (zeDeviceGet(driver, &count, &first) == ZE_RESULT_SUCCESS) &&
           (count > 0) &&
           (zeDeviceGetProperties(first, &props) == ZE_RESULT_SUCCESS) &&
           (props.type == ZE_DEVICE_TYPE_GPU);
}

int uct_ze_init_finds_gpu(void)
{
    ze_driver_handle_t handles[UCT_ZE_MAX_DRIVERS];
    uint32_t count = uct_ze_init_drivers(handles);

    while ((count > 0) && !uct_ze_init_is_gpu_driver(handles[count - 1])) {
        --count;
    }
    return count > 0;
}
