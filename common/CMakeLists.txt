hone_library(hone_common PRIVATE_LINKS OpenSSL::Crypto PkgConfig::Utf8proc ZLIB::ZLIB)
add_subdirectory(http)
