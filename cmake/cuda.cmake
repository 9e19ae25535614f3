# Finds what the CUDA back end needs. Sets hone_cuda_found, and with it enables the language and defines hone_cudnn.

set(hone_cudnn_frontend_version 1.23.0)
set(hone_cudnn_frontend_sha256 36c9bbaeae94e40157c6119cdd9eb52dbdfdb0cedb195984910ea32827029198)
set(HONE_CUDNN_FRONTEND_DIR "" CACHE PATH
    "The include folder of the cuDNN frontend ${hone_cudnn_frontend_version}; when empty, it is found or downloaded")

# Sets `result` to the folder with the frontend's headers, or to nothing. No distribution packages them, but NVIDIA's
# wheel holds them. They are the same in every wheel, so one wheel with a known hash serves all machines.
function(hone_fetch_cudnn_frontend result)
  set(cache $ENV{XDG_CACHE_HOME})
  if(NOT cache)
    set(cache $ENV{HOME}/.cache)
  endif()
  set(folder ${cache}/hone/cudnn-frontend-${hone_cudnn_frontend_version})
  file(LOCK ${folder}.lock GUARD FUNCTION TIMEOUT 600 RESULT_VARIABLE lock_error)
  if(NOT lock_error AND NOT EXISTS ${folder}/include/cudnn_frontend.h)
    message(STATUS "Downloading the cuDNN frontend ${hone_cudnn_frontend_version} into ${folder}")
    file(REMOVE_RECURSE ${folder} ${folder}.part)
    execute_process(
      COMMAND python3 -m pip download --quiet --disable-pip-version-check --retries 2 --no-deps --only-binary=:all:
              --python-version 3.12 --platform manylinux_2_28_x86_64 --dest ${folder}.part
              nvidia-cudnn-frontend==${hone_cudnn_frontend_version})
    file(GLOB wheel ${folder}.part/*.whl)
    if(wheel)
      file(SHA256 ${wheel} hash)
      if(hash STREQUAL hone_cudnn_frontend_sha256)
        file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder}.part PATTERNS include/*)
        file(REMOVE ${wheel})
        file(RENAME ${folder}.part ${folder})
      else()
        message(WARNING "${wheel} has SHA-256 ${hash}, not ${hone_cudnn_frontend_sha256}")
      endif()
    endif()
    file(REMOVE_RECURSE ${folder}.part)
  endif()
  if(EXISTS ${folder}/include/cudnn_frontend.h)
    set(${result} ${folder}/include PARENT_SCOPE)
  endif()
endfunction()

# Sets `result` to an installed copy of the pinned version, if there is one.
function(hone_find_cudnn_frontend result)
  find_path(folder cudnn_frontend_version.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
  if(folder)
    file(STRINGS ${folder}/cudnn_frontend_version.h lines REGEX "define CUDNN_FRONTEND_(MAJOR|MINOR|PATCH)_VERSION ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(JOIN numbers . version)
    if(version STREQUAL hone_cudnn_frontend_version)
      set(${result} ${folder} PARENT_SCOPE)
    endif()
  endif()
endfunction()

# Leaves this file: with an error if CUDA was demanded, and with a note if not.
macro(hone_without_cuda reason)
  if(HONE_CUDA STREQUAL AUTO)
    message(STATUS "Skipping the CUDA trainer: ${reason}")
    return()
  endif()
  message(FATAL_ERROR "HONE_CUDA is ${HONE_CUDA}, but ${reason}")
endmacro()

set(hone_cuda_found FALSE)
if(NOT HONE_CUDA)
  message(STATUS "Skipping the CUDA trainer: HONE_CUDA is ${HONE_CUDA}")
  return()
endif()

find_package(CUDAToolkit 12.0 QUIET GLOBAL)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cublasLt OR NOT CUDA_nvrtc_LIBRARY)
  hone_without_cuda("no CUDA toolkit of version 12 or later was found; put nvcc on PATH or set CUDAToolkit_ROOT")
endif()

set(cudnn_hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})
find_path(HONE_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${cudnn_hints} PATH_SUFFIXES include)
find_library(HONE_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${cudnn_hints} PATH_SUFFIXES lib lib64)
if(NOT HONE_CUDNN_INCLUDE_DIR OR NOT HONE_CUDNN_LIBRARY)
  hone_without_cuda("cuDNN 9 was not found; install it or set CUDNN_ROOT")
endif()

set(frontend ${HONE_CUDNN_FRONTEND_DIR})
if(NOT frontend)
  hone_find_cudnn_frontend(frontend)
endif()
if(NOT frontend)
  hone_fetch_cudnn_frontend(frontend)
endif()
if(NOT EXISTS "${frontend}/cudnn_frontend.h")
  hone_without_cuda("the cuDNN frontend's headers are missing; install pip, or set HONE_CUDNN_FRONTEND_DIR")
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler" FORCE)
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Each generation gets real code, because compiling PTX is slow and needs a driver as new as the toolkit. 8.0 serves
  # 8.6, and 8.9 adds FP8 conversions. The PTX of 9.0 is for the generations that are not listed. CUDA 12.8 added 10.0
  # and 12.0, and CUDA 13 has dropped what came before 7.5.
  set(architectures 75-real 80-real 89-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  if(CUDAToolkit_VERSION VERSION_LESS 13)
    list(PREPEND architectures 60-real 70-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The GPU generations to compile for")
endif()
enable_language(CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # Debian 12 has the last release that does not know this flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()

add_library(hone_cudnn INTERFACE)
target_include_directories(hone_cudnn SYSTEM INTERFACE ${frontend} ${HONE_CUDNN_INCLUDE_DIR})
target_compile_definitions(hone_cudnn INTERFACE CUDNN_FRONTEND_SKIP_JSON_LIB NV_CUDNN_FRONTEND_DISABLE_LOGGING)
# Not CUDA::nvrtc, which brings libcuda along: the trainer must start without a driver, to say that it is missing.
target_link_libraries(hone_cudnn INTERFACE ${HONE_CUDNN_LIBRARY} ${CUDA_nvrtc_LIBRARY})
set(hone_cuda_found TRUE)
