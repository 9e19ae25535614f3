hone_library(hone_agent FOLDERS . hub service LINKS hone_proto hone_http PRIVATE_LINKS OpenSSL::Crypto)
