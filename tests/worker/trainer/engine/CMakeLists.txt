hone_test(engine_test LINKS hone_engine hone_cpu)
