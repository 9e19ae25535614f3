hone_test(text_test LINKS hone_text)
