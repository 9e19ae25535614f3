hone_library(hone_jinja LINKS hone_common PRIVATE_LINKS PkgConfig::Utf8proc)
