# The bf16 tests run on whichever of AMX and AVX512-BF16 this processor has, and on models of both.
add_library(cpu_bf16_tests OBJECT)
hone_configure(cpu_bf16_tests FOLDERS bf16 LINKS hone_cpu hone_test_support)
target_compile_options(cpu_bf16_tests PRIVATE -Og)

# These objects come before hone_cpu in the link, so the linker leaves that library's own copies of them out.
add_library(cpu_emulation OBJECT)
hone_configure(cpu_emulation NO_PCH FOLDERS emulation LINKS hone_cpu)
target_compile_options(cpu_emulation PRIVATE -Wno-psabi)

hone_test(cpu_test LINKS cpu_bf16_tests hone_cpu)
hone_test(cpu_emulated_test FOLDERS none LINKS cpu_bf16_tests cpu_emulation hone_cpu)
