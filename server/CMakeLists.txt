hone_library(hone_server LINKS hone_proto)
