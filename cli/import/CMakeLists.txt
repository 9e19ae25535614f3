hone_library(hone_import LINKS hone_proto)
