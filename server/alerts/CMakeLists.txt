hone_library(hone_alerts LINKS hone_scheduler hone_http PRIVATE_LINKS OpenSSL::Crypto)
