# What `cmake --install` puts beside the programs, which hone_program installs. No folder here depends on the
# distribution, because hone finds its trainers, and systemd its units, by these names.
install(FILES deploy/systemd/hone-server.service deploy/systemd/hone-worker.service DESTINATION lib/systemd/system)
install(FILES deploy/server.yaml deploy/worker.yaml deploy/prometheus/alerts.yml DESTINATION share/hone)
install(FILES README.md LICENSE DESTINATION share/doc/hone)
install(DIRECTORY docs examples DESTINATION share/doc/hone PATTERN __pycache__ EXCLUDE)
