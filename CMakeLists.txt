cmake_minimum_required(VERSION 3.25)
project(hone VERSION 0.1.0 LANGUAGES C CXX)

option(HONE_TESTS "Build the tests" OFF)
option(HONE_WERROR "Treat warnings as errors" OFF)
option(HONE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(HONE_FUZZ "Instrument for libFuzzer, which takes Clang" OFF)
set(HONE_CUDA AUTO CACHE STRING "Build the CUDA trainer: ON, OFF, or AUTO when a toolkit is found")
option(HONE_ONE_GPU_ARCHITECTURE "Compile the kernels for compute capability 8.0 alone, which is quicker" OFF)
if(HONE_ONE_GPU_ARCHITECTURE)
  # This variable stays out of the cache, so that a later build in the same folder gets every architecture again.
  set(CMAKE_CUDA_ARCHITECTURES 80-real)
endif()

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(common)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(worker/agent)
add_subdirectory(worker/trainer)
add_subdirectory(web)
add_subdirectory(cli)

include(cmake/install.cmake)
include(cmake/package.cmake)

if(HONE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
