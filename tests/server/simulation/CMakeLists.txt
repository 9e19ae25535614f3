hone_test(simulation_test LINKS hone_scheduler)
