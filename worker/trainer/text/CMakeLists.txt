add_subdirectory(jinja)
hone_library(hone_text LINKS hone_common hone_jinja PRIVATE_LINKS PkgConfig::Pcre2 PkgConfig::Utf8proc)
