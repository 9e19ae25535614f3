hone_library(hone_cpu NO_PCH LINKS hone_backend PRIVATE_LINKS ${HONE_DNNL_LIBRARY} PkgConfig::Highway OpenMP::OpenMP_CXX)
# Highway includes this file again for each instruction set.
set_source_files_properties(row_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
