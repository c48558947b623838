# find_package(gpukeeper) gives two targets:
#   gpukeeper::client  the client library, with the Abseil and Protobuf that it was built with
#   gpukeeper::mock    the same, for tests that use gpukeeper/mock_connection.h, with GoogleTest

if(TARGET gpukeeper::client)
  return()
endif()

get_filename_component(_gpukeeper_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
find_package(Threads REQUIRED)

# Its headers use these inline. The C++ runtime is here because an older compiler's would not do.
file(GLOB _gpukeeper_libraries
  "${_gpukeeper_root}/lib/libabsl_*.so.*"
  "${_gpukeeper_root}/lib/libprotobuf.so.*"
  "${_gpukeeper_root}/lib/libstdc++.so.6")
list(FILTER _gpukeeper_libraries EXCLUDE REGEX "libabsl_log_flags")

add_library(gpukeeper::client SHARED IMPORTED)
set_target_properties(gpukeeper::client PROPERTIES
  IMPORTED_LOCATION "${_gpukeeper_root}/lib/libgpukeeper.so.0"
  INTERFACE_COMPILE_FEATURES cxx_std_17
  INTERFACE_INCLUDE_DIRECTORIES "${_gpukeeper_root}/include"
  INTERFACE_LINK_LIBRARIES "${_gpukeeper_libraries};Threads::Threads")

file(GLOB _gpukeeper_libraries "${_gpukeeper_root}/lib/libgmock*.so.*" "${_gpukeeper_root}/lib/libgtest.so.*")
add_library(gpukeeper::mock INTERFACE IMPORTED)
set_target_properties(gpukeeper::mock PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_gpukeeper_root}/include/gpukeeper/testing"
  INTERFACE_LINK_LIBRARIES "gpukeeper::client;${_gpukeeper_libraries}")

unset(_gpukeeper_libraries)
unset(_gpukeeper_root)
