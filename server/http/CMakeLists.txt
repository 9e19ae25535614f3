hone_library(hone_listener LINKS hone_proto PRIVATE_LINKS Boost::headers OpenSSL::SSL)
