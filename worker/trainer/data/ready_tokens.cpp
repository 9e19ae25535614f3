#include "worker/trainer/data/ready_tokens.hpp"

#include <fmt/format.h>

#include <limits>

#include "common/words.hpp"

namespace hone::trainer {
namespace {

constexpr int32_t ignored_label = -100;

std::vector<int32_t> read_integers(const Column& column) {
  const Json list = column.structure();
  if (!list.is_array()) {
    throw Error(FailureClass::bad_data, fmt::format("{} is not a list", excerpt(column.name)),
                "give a list of whole numbers");
  }
  std::vector<int32_t> numbers;
  numbers.reserve(list.size());
  for (const Json& item : list) {
    if (!item.is_number_integer() || std::abs(item.get<double>()) > std::numeric_limits<int32_t>::max()) {
      throw Error(FailureClass::bad_data,
                  fmt::format("{}[{}] is {}", column.name, numbers.size(), excerpt(dump_json(item))),
                  "give a list of whole numbers that fit in 32 bits");
    }
    numbers.push_back(item.get<int32_t>());
  }
  return numbers;
}

// A list that runs beside the ids, or `fallback` if the row has none.
std::vector<int32_t> read_parallel(const Column& column, std::vector<int32_t> fallback) {
  if (!column) return fallback;
  std::vector<int32_t> numbers = read_integers(column);
  if (numbers.size() != fallback.size()) {
    throw Error(FailureClass::bad_data,
                fmt::format("{} has {} for {}", excerpt(column.name), counted(std::ssize(numbers), "item"),
                            counted(std::ssize(fallback), "token")),
                "give one for each of input_ids");
  }
  return numbers;
}

}  // namespace

Tokens read_ready_tokens(const Columns& columns) {
  const std::vector<int32_t> ids = read_integers(columns.find("input_ids"));
  const std::vector<int32_t> ones(ids.size(), 1);
  const std::vector<int32_t> labels = read_parallel(columns.find("labels", {"label"}), ids);
  const std::vector<int32_t> wanted = read_parallel(columns.find("completion_mask", {"assistant_masks"}), ones);
  const std::vector<int32_t> present = read_parallel(columns.find("attention_mask"), ones);
  Tokens tokens;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (present[at] == 0) continue;
    if (!tokens.ids.empty() && labels[at] != ignored_label && labels[at] != ids[at]) {
      throw Error(FailureClass::bad_data,
                  fmt::format("labels[{0}] is {1} but input_ids[{0}] is {2}", at, labels[at], ids[at]),
                  "give labels unshifted: each is its own token's id, or -100 for no loss");
    }
    tokens.ids.push_back(ids[at]);
    tokens.supervised.push_back(labels[at] != ignored_label && wanted[at] != 0 ? 1 : 0);
  }
  return tokens;
}

}  // namespace hone::trainer
