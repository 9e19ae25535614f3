hone_library(hone_diagnosis LINKS hone_proto PRIVATE_LINKS PkgConfig::Pcre2)
