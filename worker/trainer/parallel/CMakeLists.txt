hone_library(hone_parallel LINKS hone_backend)
hone_library(hone_gloo FOLDERS gloo LINKS hone_parallel PRIVATE_LINKS ${HONE_GLOO_LIBRARY})

if(NOT TARGET hone_cuda)
  return()
endif()
set(nccl_hints ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(HONE_NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
find_library(HONE_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${nccl_hints} PATH_SUFFIXES lib lib64)
if(HONE_NCCL_INCLUDE_DIR AND HONE_NCCL_LIBRARY)
  # The tests link these same objects to an emulated NCCL.
  add_library(hone_nccl_host OBJECT)
  hone_configure(hone_nccl_host FOLDERS nccl LINKS hone_parallel)
  target_include_directories(hone_nccl_host SYSTEM PUBLIC ${HONE_NCCL_INCLUDE_DIR}
    $<TARGET_PROPERTY:hone_cuda_host,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
  hone_library(hone_nccl FOLDERS none LINKS hone_parallel
    PRIVATE_LINKS hone_nccl_host hone_cuda CUDA::cudart_static ${HONE_NCCL_LIBRARY})
  target_compile_definitions(hone_nccl INTERFACE HONE_WITH_NCCL)
elseif(HONE_CUDA STREQUAL AUTO)
  message(NOTICE "NCCL was not found, so a job can use only one GPU; install it or set NCCL_ROOT")
else()
  message(FATAL_ERROR "HONE_CUDA is ${HONE_CUDA}, but NCCL was not found; install it or set NCCL_ROOT")
endif()
