hone_test(tensors_test LINKS hone_tensors)
