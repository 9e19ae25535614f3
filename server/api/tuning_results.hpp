#pragma once

// A job's `result_files` in OpenAI's API: one table of its metrics, which is written when it is asked for.

#include "server/store/store.hpp"

namespace hone::server {

struct ResultFile {
  FileRow file;
  std::string text;
};

std::string result_file_id(const JobRow& job);
std::optional<ResultFile> find_result_file(Store& store, const std::string& id);

}  // namespace hone::server
