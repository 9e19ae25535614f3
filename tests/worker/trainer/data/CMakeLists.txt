hone_test(data_test LINKS hone_data ZLIB::ZLIB)
