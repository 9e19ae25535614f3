# Every build compiles the targets, so that they stay current; only the preset `fuzz` can link them.
hone_library(hone_fuzz_targets LINKS hone_data hone_tensors hone_listener hone_diagnosis)
if(HONE_FUZZ)
  add_executable(fuzzer ${PROJECT_SOURCE_DIR}/cmake/precompiled.cpp)
  target_link_libraries(fuzzer PRIVATE hone_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
