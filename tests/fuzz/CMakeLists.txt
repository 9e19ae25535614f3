# Every build can replay inputs through the targets; only the preset `fuzz` links them to libFuzzer.
hone_library(hone_fuzz_targets LINKS hone_data hone_tensors hone_listener hone_diagnosis)

add_executable(fuzz_replay)
hone_configure(fuzz_replay FOLDERS replay LINKS hone_fuzz_targets)
set_target_properties(fuzz_replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(HONE_FUZZ)
  add_executable(fuzzer ${PROJECT_SOURCE_DIR}/cmake/precompiled.cpp)
  target_link_libraries(fuzzer PRIVATE hone_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
