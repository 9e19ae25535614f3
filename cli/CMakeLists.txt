hone_program(hone LINKS hone_agent CLI11::CLI11)
