hone_test(cpu_test LINKS hone_cpu)
