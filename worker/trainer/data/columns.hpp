#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "common/json.hpp"

namespace hone::trainer {

struct Column {
  std::string_view name;  // As the file spells it.
  const Json* value = nullptr;

  explicit operator bool() const { return value != nullptr; }

  // Whether it is a list such as [{"type": "text", "text": "..."}], as a message's content may be.
  bool is_text_in_parts() const;
  // A string, its parts joined, or a number or boolean as JSON writes it. Empty for a column that is absent.
  std::string text() const;
  // A list or an object, which may be given as JSON in a string. Null for a column that is absent or blank.
  Json structure() const;
};

// Finds a row's columns whatever their case and spacing. A null one counts as absent.
class Columns {
 public:
  // Throws Error(bad_data) if the row lacks a required column that `renames`, the spec's data.columns, points at.
  Columns(const Json& row, const std::map<std::string, std::string>& renames);

  // The column that data.columns gives for `role`; or else the one called `role`, or by one of `other_names`.
  // Throws Error(bad_data) if several of those are there.
  Column find(std::string_view role, std::initializer_list<std::string_view> other_names = {}) const;
  Column named(std::string_view name) const;
  bool is_renamed(std::string_view role) const { return renames_.contains(std::string(role)); }
  // Whether data.columns points at an optional column that the row does not have, even as null.
  bool lacks_renamed() const;

  // The names, for a message.
  std::string describe() const;

 private:
  const Json& row_;
  const std::map<std::string, std::string>& renames_;
  std::vector<std::pair<std::string, Column>> columns_;  // By folded name.
};

}  // namespace hone::trainer
