#include "worker/trainer/data/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <vector>

#include "common/words.hpp"
#include "worker/trainer/data/characters.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

using Cells = std::vector<std::string>;

constexpr size_t cells_max = 10'000;

enum class Quotes {
  plain,    // They are text like any other.
  enclose,  // A cell that starts with one is quoted.
  strict,   // As `enclose`, and an unquoted cell holds none.
};

bool is_blank_cell(const std::string& cell) { return trim(cell).empty(); }

// Cuts characters into lines of cells.
class CellScanner {
 public:
  CellScanner(const fs::path& path, char usual_separator) : input_(path), separator_(usual_separator) {
    while (input_.peek() == '\n') input_.next();
    const std::string_view header = input_.ahead().substr(0, input_.ahead().find('\n'));
    // Excel writes and obeys a first line such as "sep=;".
    if (header.size() == 5 && header.starts_with("sep=")) {
      separator_ = header.back();
      while (input_.peek() != Characters::end && input_.peek() != '\n') input_.next();
      return;
    }
    for (const char candidate : {',', '\t', ';', '|'}) {
      if (std::ranges::count(header, candidate) > std::ranges::count(header, separator_)) separator_ = candidate;
    }
  }

  char separator() const { return separator_; }
  int64_t line() const { return line_; }

  // The next line that holds anything; empty at the end of the file.
  Cells next(Quotes quotes) {
    while (input_.peek() != Characters::end) {
      line_ = input_.line();
      bytes_ = 0;
      Cells cells;
      do {
        if (cells.size() == cells_max) throw oversized_record();
        cells.push_back(read_cell(quotes));
      } while (input_.take(separator_));
      input_.next();
      if (!std::ranges::all_of(cells, is_blank_cell)) return cells;
    }
    return {};
  }

 private:
  bool at_cell_end() {
    const int c = input_.peek();
    return c == Characters::end || c == '\n' || c == separator_;
  }

  void keep(std::string& cell, int c) {
    if (++bytes_ > record_bytes_max) throw oversized_record();
    cell += static_cast<char>(c);
  }

  static Error stray_quote() {
    return {FailureClass::bad_data, "a cell has a quote in the wrong place",
            "put the whole cell in quotes, and double each quote inside it"};
  }

  std::string read_cell(Quotes quotes) {
    std::string cell;
    while (input_.peek() == ' ') keep(cell, input_.next());
    if (quotes != Quotes::plain && input_.take('"')) return read_quoted_cell();
    while (!at_cell_end()) {
      if (quotes == Quotes::strict && input_.peek() == '"') throw stray_quote();
      keep(cell, input_.next());
    }
    return cell;
  }

  std::string read_quoted_cell() {
    std::string cell;
    for (int c = input_.next(); c != '"' || input_.take('"'); c = input_.next()) {
      if (c == Characters::end) throw Error(FailureClass::bad_data, "a quote is never closed", "close it");
      keep(cell, c);
    }
    while (input_.peek() == ' ') input_.next();
    if (!at_cell_end()) throw stray_quote();
    return cell;
  }

  Characters input_;
  char separator_;
  int64_t line_ = 1;
  size_t bytes_ = 0;
};

// Spreadsheets quote the cells of a TSV file and most scripts do not. Only the whole file tells which was done.
bool is_quoted_throughout(const fs::path& path) {
  CellScanner scanner(path, '\t');
  try {
    while (!scanner.next(Quotes::strict).empty()) {
    }
    return true;
  } catch (const Error& error) {
    if (error.failure_class() != FailureClass::bad_data) throw;
    return false;
  }
}

class TableReader : public RecordReader {
 public:
  TableReader(const piped::LocalFile& file, char usual_separator)
      : name_(file.name), scanner_(file.path, usual_separator) {
    if (scanner_.separator() == '\t' && !is_quoted_throughout(file.path)) quotes_ = Quotes::plain;
  }

  std::optional<Record> next() override {
    try {
      if (header_.empty()) read_header();
      Cells cells = next_cells();
      // Files joined with `cat` repeat their header.
      while (!cells.empty() && header_.size() > 1 && cells == header_) cells = next_cells();
      if (cells.empty()) return std::nullopt;
      return Record{.json = dump_json(to_row(std::move(cells))), .line = scanner_.line()};
    } catch (const Error& error) {
      throw error.at(row_place(name_, scanner_.line()));
    }
  }

 private:
  Cells next_cells() {
    Cells cells = scanner_.next(quotes_);
    if (!std::ranges::all_of(cells, is_utf8)) {
      throw Error(FailureClass::bad_data, "the text is not UTF-8", "save the file as UTF-8 (in Excel: CSV UTF-8)");
    }
    return cells;
  }

  void read_header() {
    header_ = next_cells();
    header_line_ = scanner_.line();
    while (!header_.empty() && is_blank_cell(header_.back())) header_.pop_back();
    std::set<std::string_view> names;
    for (const std::string& name : header_) {
      if (is_blank_cell(name) || names.insert(trim(name)).second) continue;
      throw Error(FailureClass::bad_data, fmt::format("two columns are named {}", excerpt(name)), "rename one");
    }
  }

  Json to_row(Cells cells) const {
    while (cells.size() > header_.size() && is_blank_cell(cells.back())) cells.pop_back();
    if (cells.size() != header_.size()) {
      throw Error(FailureClass::bad_data,
                  fmt::format("the row has {} but the header on line {} names {}", counted(std::ssize(cells), "cell"),
                              header_line_, counted(std::ssize(header_), "column")),
                  fmt::format("start the file with its column names, and put quotes around a cell that holds {} or a "
                              "line break",
                              excerpt(std::string(1, scanner_.separator()))));
    }
    Json row = Json::object();
    for (size_t column = 0; column < cells.size(); ++column) {
      if (!is_blank_cell(header_[column])) row[std::string(trim(header_[column]))] = std::move(cells[column]);
    }
    return row;
  }

  std::string name_;
  CellScanner scanner_;
  Quotes quotes_ = Quotes::enclose;
  Cells header_;
  int64_t header_line_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> open_table(const piped::LocalFile& file, char usual_separator) {
  return std::make_unique<TableReader>(file, usual_separator);
}

}  // namespace hone::trainer
