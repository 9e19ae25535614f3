#pragma once

#include <stop_token>
#include <thread>

#include "common/http/api_client.hpp"
#include "worker/agent/service/outbox.hpp"

namespace hone::agent {

// Tells a server about a job that this process runs itself. The job goes on whether or not the server is there.
class RunRecord {
 public:
  // `description` is the body of POST /v1/runs. Throws Error if the server is there and refuses it.
  RunRecord(http::ApiClient server, const Json& description);
  RunRecord(const RunRecord&) = delete;
  RunRecord& operator=(const RunRecord&) = delete;
  // Gives the last reports a few seconds to arrive.
  ~RunRecord();

  void report(wire::Report report) { outbox_.add(std::move(report), abandon_.get_token()); }
  // Requested when somebody cancels the job on the server.
  std::stop_token cancellation() const { return cancelled_.get_token(); }

 private:
  void keep_reporting();
  void exchange();
  void note_trouble(std::string_view cause);

  http::ApiClient server_;
  http::Request opening_;
  std::string job_;  // Empty until the server has answered.
  Outbox outbox_{"", {}};
  bool in_trouble_ = false;
  std::stop_source cancelled_;
  std::stop_source abandon_;
  std::thread thread_;
};

}  // namespace hone::agent
