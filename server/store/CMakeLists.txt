hone_library(hone_store LINKS hone_proto PRIVATE_LINKS SQLiteCpp SQLite::SQLite3)
