hone_test(model_test LINKS hone_model hone_cpu)
