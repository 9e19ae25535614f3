#include "common/secrets.hpp"

#include "common/hash.hpp"
#include "tests/support/support.hpp"

namespace hone {
namespace {

TEST_CASE("a token is told by its form wherever it stands, and words like it are left") {
  const std::string hub = "hf_" + std::string(34, 'a');
  const std::string own = "hone-" + random_hex(24);
  CHECK(without_tokens(hub + " and " + own + "." + hub) == "[secret] and [secret].[secret]");
  CHECK(parse_json(without_tokens(dump_json("\n" + hub + "\""))) == "\n[secret]\"");
  for (const char* text : {"", "hf_hub_download", "hone-job-0123456789ab", "slurm-4242.out", "hf_"})
    CHECK(without_tokens(text) == text);
}

}  // namespace
}  // namespace hone
