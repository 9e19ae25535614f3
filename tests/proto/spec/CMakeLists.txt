hone_test(spec_test LINKS hone_proto)
