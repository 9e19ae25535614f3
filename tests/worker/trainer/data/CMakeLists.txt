hone_test(data_test LINKS hone_data)
