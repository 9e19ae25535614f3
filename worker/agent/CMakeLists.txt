hone_library(hone_agent LINKS hone_proto hone_http)
