#include "worker/trainer/tensors/safetensors.hpp"

#include <random>

#include "tests/support/support.hpp"
#include "worker/trainer/tensors/half.hpp"

namespace hone::trainer {
namespace {

TEST_CASE("every fp16 value widens exactly") {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const double expected = std::ldexp((bits & 0x3ff) + (exponent == 0 ? 0 : 1024), std::max(exponent, 1) - 25);
    if (from_fp16(bits) != expected || from_fp16(bits | 0x8000) != -expected) FAIL("wrong for ", bits);
  }
  CHECK(std::isinf(from_fp16(0x7c00)));
  CHECK(std::isnan(from_fp16(0x7e00)));
}

TEST_CASE("bf16 rounds to nearest even") {
  CHECK(from_bf16(to_bf16(257)) == 256);
  CHECK(from_bf16(to_bf16(259)) == 260);
  CHECK(from_bf16(to_bf16(-257.5F)) == -258);
  CHECK(std::isnan(from_bf16(to_bf16(std::bit_cast<float>(0x7fffffffU)))));
}

TEST_CASE("safetensors files") {
  const testing::TempFolder folder;
  const fs::path path = folder / "t.safetensors";
  const std::vector<float> values{1, 2, 3, 4, 5, 257};
  write_safetensors(path, std::vector<NamedValues>{{"b", {2, 3}, values}, {"a", {1}, std::span(values).first(1)}});
  const std::string whole = read_file(path);

  SUBCASE("what is written reads back, in either type") {
    const StoredTensor b = open_safetensors(path).at("b");
    CHECK(b.shape == Shape{2, 3});
    std::vector<float> floats(6);
    b.read(0, 6, DType::f32, floats.data());
    CHECK(floats == values);
    std::array<uint16_t, 2> halves{};
    b.read(4, 2, DType::bf16, halves.data());
    CHECK(halves == std::array{to_bf16(5), to_bf16(256)});
  }
  SUBCASE("a file cut anywhere is refused") {
    for (size_t size = 0; size < whole.size(); ++size) {
      folder.write("t.safetensors", whole.substr(0, size));
      testing::check_error([&] { open_safetensors(path); }, FailureClass::bad_config, {"t.safetensors"});
    }
  }
  SUBCASE("a mangled header is refused or stays within the file") {
    std::mt19937 random(2);
    for (int round = 0; round < 500; ++round) {
      std::string bytes = whole;
      bytes[random() % (whole.size() - 28)] = "0129-e.,[]{}\"\xff"[random() % 14];
      folder.write("t.safetensors", bytes);
      try {
        for (const auto& [name, tensor] : open_safetensors(path)) CHECK(tensor.offset + tensor.bytes <= bytes.size());
      } catch (const Error& error) {
        CHECK(!error.fix().empty());
      }
    }
  }
  SUBCASE("a Git LFS pointer is called that") {
    folder.write("t.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    testing::check_error([&] { open_safetensors(path); }, FailureClass::bad_config, {"git lfs pull"});
  }
}

}  // namespace
}  // namespace hone::trainer
