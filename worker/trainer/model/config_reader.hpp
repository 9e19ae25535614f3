#pragma once

#include <optional>
#include <string>

#include "common/json.hpp"

namespace hone::trainer {

// Typed access to a JSON object that a user supplied. Null counts as absent; a wrong value throws, naming its key.
class ConfigReader {
 public:
  explicit ConfigReader(Json object);

  const Json* find(const char* key) const;

  // With no fallback, the key is required.
  int64_t count(const char* key, std::optional<int64_t> fallback = {}, int64_t least = 1) const;
  double positive(const char* key, std::optional<double> fallback = {}) const;
  bool flag(const char* key, bool fallback) const;
  std::string text(const char* key, std::optional<std::string> fallback = {}) const;

 private:
  Json object_;
};

}  // namespace hone::trainer
