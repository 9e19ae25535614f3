#include "cli/import/rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/import/document.hpp"
#include "common/hash.hpp"
#include "common/words.hpp"

namespace hone::importing {
namespace {

// For the kinds of file that hone does not read, the loader that does.
const char* loader_for(const std::string& path) {
  const std::string extension = lowercase(fs::path(path).extension().string());
  return extension == ".parquet" ? "parquet" : extension == ".arrow" ? "arrow" : extension == ".txt" ? "text" : nullptr;
}

std::string export_name(const DataSet& data_set) {
  std::string name = fs::path(data_set.path).filename().string();
  Json others = data_set.options;
  if (others.contains("name")) name += '-' + others["name"].get<std::string>();
  others.erase("name");
  name += '-' + data_set.split;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; }, '-');
  while (name.ends_with('-')) name.pop_back();
  // Two exports that differ only in their other options must not write one file.
  if (!others.empty()) name += '-' + sha256(dump_json(others)).substr(0, 6);
  return name + ".jsonl";
}

}  // namespace

std::string export_rows(const DataSet& data_set, Draft& draft) {
  std::string file = export_name(data_set);
  const fs::path& folder = draft.request().data;
  if (std::error_code absent; fs::is_directory(folder, absent)) file = (fs::absolute(folder) / file).string();

  // Text in JSON is text in Python too.
  std::string arguments = dump_json(data_set.path);
  for (const auto& [name, value] : data_set.options.items())
    arguments += fmt::format(", {}={}", name, dump_json(value));
  const std::string program = fmt::format("import datasets; datasets.load_dataset({}, split={}).to_json({})", arguments,
                                          dump_json(data_set.split), dump_json(file));
  draft.add_export({file, "python -c " + shell_word(program)});
  return file;
}

std::string local_rows(const std::string& path, Draft& draft) {
  std::string file = draft.locate(path);
  if (std::error_code absent; fs::is_directory(file, absent)) return export_rows({.path = file}, draft);
  const char* loader = loader_for(file);
  return loader == nullptr ? file : export_rows({.path = loader, .options = {{"data_files", file}}}, draft);
}

bool names_a_file(const std::string& path) {
  constexpr std::array readable{".json", ".jsonl", ".ndjson", ".csv", ".tsv"};
  return loader_for(path) != nullptr ||
         std::ranges::count(readable, lowercase(fs::path(path).extension().string())) > 0;
}

bool replace_rows(const Node& origin, const Draft& draft, Settings& settings) {
  const fs::path& data = draft.request().data;
  if (std::error_code absent; data.empty() || fs::is_directory(data, absent)) return false;
  origin.drop("--data replaces it.");
  settings.set("data.train", fs::absolute(data).string());
  return true;
}

void Mixture::add(const Node& origin, const Settings& reading) {
  if (first_.empty()) {
    first_ = origin.path();
    reading_ = reading;
  }
  if (reading == reading_) return;
  throw origin.refusal(
      fmt::format("its rows are read differently from those of {}, and a job reads all its files alike", first_),
      "give both the same columns and kind, or import with one of them");
}

void name_column(const char* role, const std::string& column, Settings& settings) {
  constexpr std::array usual{"prompt=instruction", "completion=output", "messages=conversations"};
  if (column == role || std::ranges::count(usual, fmt::format("{}={}", role, column)) > 0) return;
  Json columns = settings.get("data.columns");
  columns[role] = column;
  settings.set("data.columns", columns);
}

void expect_tag(const Node& tag, std::initializer_list<const char*> known) {
  if (!tag || std::ranges::count(known, tag.text()) > 0) return;
  throw tag.refusal(fmt::format("hone does not know {} in a conversation", excerpt(tag.text())),
                    fmt::format("rewrite the rows to use {}", fmt::join(known, " or ")));
}

void read_held_out(const Node& size, Settings& job) {
  if (size.number(0) >= 1) throw size.refusal("hone holds out a share, not a number of rows", "give one, such as 0.05");
  if (size.number(0) == 0) return;
  job.copy("data.eval_fraction", size);
  size.differs("The same share is held out, but not the same rows.");
}

}  // namespace hone::importing
