hone_library(hone_proto FOLDERS spec messages recovery hardware LINKS hone_common PRIVATE_LINKS PkgConfig::Yaml)
add_subdirectory(diagnosis)
add_subdirectory(tracing)
