hone_library(hone_cpu NO_PCH LINKS hone_backend PRIVATE_LINKS ${HONE_DNNL_LIBRARY} PkgConfig::Highway OpenMP::OpenMP_CXX)
# Highway includes the first again for each instruction set, and a test links its own copies of the others.
set_source_files_properties(row_kernels.cpp bf16_kernels.cpp bf16_rows.cpp x86_features.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
