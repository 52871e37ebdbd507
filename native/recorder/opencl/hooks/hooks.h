/* The recorder's own handlers of OpenCL's functions. They record, and tell the checks what happens. */
#pragma once

#include "opencl/checks/check.h"

handler ocl_on_build, ocl_on_link, ocl_on_build_info;
handler ocl_on_create_kernel, ocl_on_create_kernels, ocl_on_clone_kernel, ocl_on_retain_kernel, ocl_on_release_kernel,
    ocl_on_set_argument, ocl_on_set_shared_argument;
handler ocl_on_create_buffer, ocl_on_create_buffer_with_properties, ocl_on_create_sub_buffer, ocl_on_create_other;
handler ocl_on_read, ocl_on_write, ocl_on_fill, ocl_on_copy, ocl_on_copy_rectangle, ocl_on_map;
handler ocl_on_launch, ocl_on_task;
handler ocl_on_wait, ocl_on_release_queue, ocl_on_release_context, ocl_on_create_user_event, ocl_on_set_user_event;
