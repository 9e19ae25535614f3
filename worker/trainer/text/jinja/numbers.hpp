#pragma once

#include <optional>
#include <string>

#include "worker/trainer/text/jinja/operators.hpp"

// Python's numbers, except that integers have 64 bits and a result beyond them is an error.
namespace hone::jinja {

// As int(text, base) and float(text); nothing where those raise ValueError. Base 0 goes by the prefix.
std::optional<Value> read_integer(std::string_view text, int64_t base);
std::optional<Value> read_real(std::string_view text);

// As repr(real).
std::string spell_real(double real);

// Drops the fraction.
int64_t truncate_real(double real);

// Both operands are numbers.
Value calculate_numbers(Arithmetic op, const Value& left, const Value& right);

}  // namespace hone::jinja
