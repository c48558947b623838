cmake_minimum_required(VERSION 3.16)
project(quickstart CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
find_package(gpukeeper REQUIRED)

add_executable(quickstart quickstart.cc)
target_link_libraries(quickstart PRIVATE gpukeeper::client)

add_executable(quickstart_test quickstart_test.cc)
target_link_libraries(quickstart_test PRIVATE gpukeeper::mock)
