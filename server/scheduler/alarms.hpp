#pragma once

#include "server/store/store.hpp"

namespace hone::server {

// When a person is needed, and when no longer. The caller holds the transaction, so an alert and its deliveries are on
// disk exactly if the change that caused them is.
class Alarms {
 public:
  Alarms(Store& store, Instant now) : store_(store), now_(now) {}

  void job_failed(const JobRow& job);
  // It was resumed or deleted.
  void job_no_longer_failed(const JobRow& job);
  // Settles the failures of earlier jobs with its owner and name, of which it is the second try.
  void job_succeeded(const JobRow& job);

  void quarantined(const QuarantineRow& quarantine, const JobRow& job, const Failure& failure);
  void restored(const QuarantineRow& quarantine);

  // One alert for each thing that jobs have been stuck on since before then, however many they are.
  void review_stalls(Instant stuck_before);

  void acknowledge(AlertRow& alert, const std::string& by);
  void resolve(AlertRow& alert);

 private:
  AlertRow about(const JobRow& job, std::string_view kind, std::string subject);
  void resolve(std::string_view kind, const std::string& subject);

  Store& store_;
  Instant now_;
};

// What a person runs to carry on with a job.
std::string resume_command(const JobRow& job);

}  // namespace hone::server
