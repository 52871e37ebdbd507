# Preloaded into the reruns of `diagnose` where no overlay can be mounted.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

add_library(firstfault_copy_on_write SHARED layer.c reading.c starting.c writing.c)
target_compile_definitions(firstfault_copy_on_write PRIVATE _GNU_SOURCE)
# Our dlopen must end in a jump, whatever the build type: the search path is the caller's.
target_compile_options(firstfault_copy_on_write PRIVATE
  -O2 -foptimize-sibling-calls -U_FORTIFY_SOURCE -fno-delete-null-pointer-checks -Wno-nonnull-compare)
target_link_libraries(firstfault_copy_on_write PRIVATE ${CMAKE_DL_LIBS})
target_link_options(firstfault_copy_on_write PRIVATE -Wl,-z,defs -Wl,-z,nodelete)
install(TARGETS firstfault_copy_on_write LIBRARY DESTINATION firstfault/_native)
