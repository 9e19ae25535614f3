add_subdirectory(text)
add_subdirectory(data)
add_subdirectory(backend)
