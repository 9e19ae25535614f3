hone_library(hone_data LINKS hone_text hone_proto)
