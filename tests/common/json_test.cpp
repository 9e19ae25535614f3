#include "common/json.hpp"

#include <doctest/doctest.h>

namespace hone {
namespace {

TEST_CASE("a number that its integer type cannot hold is refused, not wrapped") {
  for (const char* text : {"1e30", "-1e30", "2147483648", "-2147483649", "4294967297"}) {
    CHECK_THROWS_AS(parse_json(text).get<int32_t>(), Json::out_of_range);
  }
  CHECK_THROWS_AS(parse_json("9223372036854775808.0").get<int64_t>(), Json::out_of_range);
  CHECK_THROWS_AS(nlohmann::json::parse("[1, 5e22]").get<std::vector<uint64_t>>(), Json::out_of_range);
  CHECK(parse_json("[-2147483648, 2147483647, 2.0]").get<std::vector<int32_t>>() ==
        std::vector<int32_t>{INT32_MIN, INT32_MAX, 2});
  CHECK(parse_json("18446744073709551615").get<uint64_t>() == UINT64_MAX);
}

}  // namespace
}  // namespace hone
