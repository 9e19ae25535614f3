hone_library(hone_diagnosis LINKS hone_common PRIVATE_LINKS PkgConfig::Pcre2)
