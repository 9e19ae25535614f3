hone_test(common_test)
