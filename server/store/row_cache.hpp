#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "common/json.hpp"

namespace hone::server {

// The parsed rows of a set that the scheduler reads again and again. The database still says which rows are in the set,
// so this need only hear of each save and each rollback.
template <class Row>
class RowCache {
 public:
  // The rows with these ids, which are then all that it keeps; valid until it next changes. `load` reads one that it
  // lacks.
  template <class Load>
  std::vector<const Row*> rows(const std::vector<Json>& ids, const Load& load) {
    std::unordered_map<std::string, Row> kept(ids.size());
    std::vector<const Row*> found;
    found.reserve(ids.size());
    for (const Json& row : ids) {
      const auto& id = row.front().get_ref<const std::string&>();
      auto known = rows_.extract(id);
      found.push_back(&(known ? kept.insert(std::move(known)).position : kept.emplace(id, load(id)).first)->second);
    }
    rows_.swap(kept);
    return found;
  }

  const Row* find(const std::string& id) const {
    const auto known = rows_.find(id);
    return known == rows_.end() ? nullptr : &known->second;
  }
  void note_saved(const Row& row) {
    if (const auto known = rows_.find(row.id); known != rows_.end()) known->second = row;
  }
  void clear() { rows_.clear(); }

 private:
  std::unordered_map<std::string, Row> rows_;
};

template <class Row>
std::vector<Row> copies_of(const std::vector<const Row*>& rows) {
  std::vector<Row> copies;
  copies.reserve(rows.size());
  for (const Row* row : rows) copies.push_back(*row);
  return copies;
}

}  // namespace hone::server
