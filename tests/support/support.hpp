#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/error.hpp"

namespace hone::testing {

// A fresh folder that is removed with everything in it.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  // Writes a file, with the folders that lead to it, and returns its path.
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

// Sets an environment variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) { ::setenv(name, value, 1); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { ::unsetenv(name_); }

 private:
  const char* name_;
};

// A path in the repository.
std::filesystem::path source_path(std::string_view relative);

// Prints "SKIPPED: why", which tests/run repeats in its summary.
void report_skip(std::string_view why);

// The folder of public data sets, tokenizers and templates that HONE_TEST_DATA names. Reports a skip without it.
std::optional<std::filesystem::path> public_data(std::string_view test);

// The Error that `action` throws; the test fails if there is none.
Error error_of(const std::function<void()>& action);

// Checks that `action` throws an Error of this class whose message holds each of `parts`.
void check_error(const std::function<void()>& action, FailureClass expected,
                 std::initializer_list<std::string_view> parts);

}  // namespace hone::testing
