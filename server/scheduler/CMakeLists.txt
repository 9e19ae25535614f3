hone_library(hone_scheduler LINKS hone_store)
