#include "worker/trainer/data/columns.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/words.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

// "Input IDs", "input_ids" and "inputIds" are one name.
std::string fold_name(std::string_view name) {
  std::string folded = ascii_lowercase(trim(name));
  std::erase_if(folded, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

bool is_optional_role(std::string_view role) { return role == "system" || role == "input" || role == "tools"; }

}  // namespace

bool Column::is_text_in_parts() const {
  const auto is_part = [](const Json& part) {
    return part.is_object() && part.value("type", Json()) == "text" && part.value("text", Json()).is_string() &&
           !part.contains("role");
  };
  return value != nullptr && value->is_array() && !value->empty() && std::ranges::all_of(*value, is_part);
}

std::string Column::text() const {
  if (value == nullptr) return {};
  if (value->is_string()) return value->get<std::string>();
  if (value->is_primitive()) return dump_json(*value);
  if (is_text_in_parts()) {
    std::string joined;
    for (const Json& part : *value) joined += part["text"].get_ref<const std::string&>();
    return joined;
  }
  throw Error(FailureClass::bad_data, fmt::format("{} is a JSON {}, not text", excerpt(name), value->type_name()),
              "make it a string, or point data.columns at another column");
}

Json Column::structure() const {
  if (value == nullptr) return nullptr;
  if (!value->is_string()) return *value;
  const auto& json = value->get_ref<const std::string&>();
  try {
    return trim(json).empty() ? Json() : parse_json(json, FailureClass::bad_data);
  } catch (const Error& error) {
    throw error.at(fmt::format("in {}", excerpt(name)));
  }
}

Columns::Columns(const Json& row, const std::map<std::string, std::string>& renames) : row_(row), renames_(renames) {
  for (auto item = row.begin(); item != row.end(); ++item) {
    columns_.emplace_back(fold_name(item.key()), Column{item.key(), item->is_null() ? nullptr : &item.value()});
  }
  for (const auto& [role, name] : renames) {
    if (named(name) || is_optional_role(role)) continue;
    throw Error(FailureClass::bad_data,
                fmt::format("data.columns.{} is {}, but the row has {}", role, excerpt(name), describe()),
                "correct the name, or the row");
  }
}

Column Columns::named(std::string_view name) const {
  const std::string folded = fold_name(name);
  Column found;
  for (const auto& [key, column] : columns_) {
    if (column && column.name == name) return column;
    if (key == folded && !found) found = column;
  }
  return found;
}

Column Columns::find(std::string_view role, std::initializer_list<std::string_view> other_names) const {
  if (const auto rename = renames_.find(std::string(role)); rename != renames_.end()) return named(rename->second);
  // A column that data.columns gives to one role serves no other.
  const auto unclaimed = [this](std::string_view name) {
    const Column column = named(name);
    const auto claims = [&](const auto& rename) { return named(rename.second).value == column.value; };
    return column && std::ranges::none_of(renames_, claims) ? column : Column{};
  };
  Column found = unclaimed(role);
  if (found) return found;
  for (const std::string_view name : other_names) {
    const Column column = unclaimed(name);
    if (column && found) {
      throw Error(FailureClass::bad_data,
                  fmt::format("both {} and {} could be the {}", excerpt(found.name), excerpt(column.name), role),
                  fmt::format("choose one, as in data.columns: {{{}: {}}}", role, name));
    }
    if (column) found = column;
  }
  return found;
}

bool Columns::lacks_renamed() const {
  return std::ranges::any_of(renames_, [this](const auto& rename) { return named(rename.second).name.empty(); });
}

std::string Columns::describe() const {
  constexpr size_t names_max = 12;
  std::vector<std::string> names;
  for (auto item = row_.begin(); item != row_.end() && names.size() < names_max; ++item) {
    names.push_back(excerpt(item.key()) + (item->is_null() ? " (null)" : ""));
  }
  if (row_.size() > names_max) names.emplace_back("...");
  return names.empty() ? "no columns" : fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace hone::trainer
