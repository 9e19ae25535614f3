// CMake builds the precompiled header through this empty file.
