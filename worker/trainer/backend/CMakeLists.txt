hone_library(hone_backend LINKS hone_proto)
add_subdirectory(cpu)
add_subdirectory(cuda)
