#pragma once

#include <atomic>
#include <stop_token>
#include <thread>

#include "common/http/api_client.hpp"
#include "worker/agent/service/outbox.hpp"

namespace hone::agent {

// What makes one job of several processes that run it in turn.
struct RunIdentity {
  std::string key;
  int64_t turn = 0;  // Higher for each, so that the server ignores one that lingers on after its successor has begun.
  fs::path journal;  // Where each leaves the reports that it could not deliver.
};

// Tells a server about a job that this process runs itself. The job goes on whether or not the server is there.
class RunRecord {
 public:
  // `description` is the body of POST /v1/runs. Throws Error if the server is there and refuses it.
  RunRecord(http::ApiClient server, const Json& description, const RunIdentity& identity);
  RunRecord(const RunRecord&) = delete;
  RunRecord& operator=(const RunRecord&) = delete;
  ~RunRecord();

  // Never waits: past a very long backlog, reports are dropped.
  void report(wire::Report report);
  // Waits for the server to have every report, while it keeps taking them and for a minute at most.
  void flush();
  // Requested when somebody cancels the job on the server.
  std::stop_token cancellation() const { return cancelled_.get_token(); }

 private:
  void keep_reporting();
  bool exchange();  // Returns whether reports were left for the next.
  void note_trouble(std::string_view cause);

  http::ApiClient server_;
  http::Request opening_;
  std::string job_;  // Empty until the server has answered.
  Outbox outbox_;
  std::atomic<int64_t> acknowledged_ = 0;
  bool in_trouble_ = false;
  std::stop_source cancelled_;
  std::stop_source abandon_;
  std::thread thread_;
};

}  // namespace hone::agent
