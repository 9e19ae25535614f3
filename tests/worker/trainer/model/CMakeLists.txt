hone_test(model_test FOLDERS . ../tensors LINKS hone_model hone_cpu)
