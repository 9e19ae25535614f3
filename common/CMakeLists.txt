hone_library(hone_common PRIVATE_LINKS OpenSSL::Crypto)
add_subdirectory(http)
