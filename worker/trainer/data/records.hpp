#pragma once

// Cuts a file into rows without holding it in memory. What a row means is example.hpp's business.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "common/json.hpp"
#include "proto/messages/pipe.hpp"

namespace hone::trainer {

// Bounds the memory that one row takes, and how far an unclosed quote or bracket is followed.
inline constexpr size_t record_bytes_max = size_t{32} << 20;

// A row as JSON text. Parsing it is left to the threads that tokenize.
struct Record {
  std::string json;
  int64_t line = 0;  // Where it starts.
};

class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Empty at the end of the file. Throws Error(bad_data) naming the file and line.
  virtual std::optional<Record> next() = 0;
};

// Reads JSON Lines, a JSON array, CSV or TSV.
std::unique_ptr<RecordReader> open_records(const piped::LocalFile& file);

// An object. Throws Error(bad_data).
Json parse_record(const Record& record);

// "train.jsonl line 7".
std::string row_place(std::string_view file_name, int64_t line);

// The error for a row that has grown past record_bytes_max.
Error oversized_record();

}  // namespace hone::trainer
