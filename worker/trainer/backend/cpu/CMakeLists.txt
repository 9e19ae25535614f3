hone_library(hone_cpu NO_PCH LINKS hone_backend PRIVATE_LINKS ${HONE_DNNL_LIBRARY} PkgConfig::Highway OpenMP::OpenMP_CXX)
