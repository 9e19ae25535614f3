hone_test(server_test FOLDERS http store scheduler api LINKS hone_api)
