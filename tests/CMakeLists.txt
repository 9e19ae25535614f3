find_package(doctest REQUIRED)

hone_library(hone_test_support FOLDERS support LINKS hone_common doctest::doctest)
target_compile_definitions(hone_test_support PRIVATE HONE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# This tree mirrors the source tree; each of its folders with C++ tests declares them.
file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(REMOVE_ITEM lists CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
