hone_test(parallel_test LINKS hone_gloo hone_cpu)
