hone_program(hone LINKS hone_agent hone_server CLI11::CLI11)
