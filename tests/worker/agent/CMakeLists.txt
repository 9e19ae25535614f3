hone_test(agent_test LINKS hone_agent)
