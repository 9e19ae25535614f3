#pragma once

// The commands. Each returns its exit code or throws an Error; main.cpp says which options each one reads.

#include <string>
#include <vector>

namespace hone::cli {

struct Options {
  std::string spec_file;
  std::vector<std::string> settings;
  std::vector<std::string> sweeps;
  std::string model;
  std::string job;
  std::vector<std::string> jobs;
  std::string output;
  bool json = false;
  bool follow = false;
  bool dry_run = false;
  int show = 0;

  std::string status;
  std::string tag;
  int limit = 50;

  std::string server;
  std::string data_dir;
  std::string listen;
  double worker_timeout = 0;
  std::vector<std::string> allowed_paths;
  std::string name;
  std::string accelerator = "auto";
  int devices = 0;  // 0 for all.
};

// With no server.
int train_command(const Options& options);
int check_command(const Options& options);
int fetch_command(const Options& options);

// Until a signal.
int up_command(const Options& options);
int server_command(const Options& options);
int worker_command(const Options& options);

// Of a server's client.
int submit_command(const Options& options);
int wait_command(const Options& options);
int download_command(const Options& options);
int jobs_command(const Options& options);
int status_command(const Options& options);
int logs_command(const Options& options);
int cancel_command(const Options& options);
int workers_command(const Options& options);
int token_command(const Options& options);

}  // namespace hone::cli
