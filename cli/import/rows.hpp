#pragma once

// Where a job's rows come from: files that hone reads, or a command that writes such a file.

#include "cli/import/draft.hpp"

namespace hone::importing {

// The arguments of load_dataset, in Hugging Face's `datasets`.
struct DataSet {
  std::string path;  // A hub id, a folder, or a loader such as `parquet`.
  std::string split = "train";
  Json options = Json::object();
};

// Each returns the file for the spec to name.
std::string export_rows(const DataSet& data_set, Draft& draft);
std::string local_rows(const std::string& path, Draft& draft);

// Whether a name is that of a file of rows, and not of a hub data set or a folder.
bool names_a_file(const std::string& path);

// If --data is a file, makes it the training rows in place of those of `origin`.
bool replace_rows(const Node& origin, const Draft& draft, Settings& settings);

// Data sets that are trained on together. hone reads all of a job's files with one set of `data` keys.
class Mixture {
 public:
  void add(const Node& origin, const Settings& reading);
  const Settings& reading() const { return reading_; }

 private:
  std::string first_;
  Settings reading_;
};

// Names the column for one of hone's roles, unless it is the one that hone would take anyway.
void name_column(const char* role, const std::string& column, Settings& settings);

// Refuses a conversation's key or role that hone does not know under this name.
void expect_tag(const Node& tag, std::initializer_list<const char*> known);

// A share of the rows to hold out. The tools also take a number of rows.
void read_held_out(const Node& size, Settings& job);

}  // namespace hone::importing
