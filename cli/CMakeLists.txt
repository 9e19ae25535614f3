hone_program(hone LINKS hone_agent hone_server hone_web CLI11::CLI11)
# CLI11 takes as long to compile as all the rest.
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
