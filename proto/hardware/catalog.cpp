#include "proto/hardware/catalog.hpp"

#include <fmt/format.h>

#include <array>

#include "common/words.hpp"

namespace hone {
namespace {

// Within a major number, ascending.
constexpr std::array generations{
    Generation{"6.0", "Pascal", 48, false, false, 0, "build with CUDA 12 and -DCMAKE_CUDA_ARCHITECTURES=60"},
    Generation{"6.1", "Pascal", 48, false, false, 0, "build with CUDA 12 and -DCMAKE_CUDA_ARCHITECTURES=61"},
    Generation{"7.0", "Volta", 96, false, false, 0, "build with CUDA 12 and -DCMAKE_CUDA_ARCHITECTURES=70"},
    Generation{"7.5", "Turing", 64, false, false, 0},
    Generation{"8.0", "Ampere", 163, true, false, 0},
    Generation{"8.6", "Ampere", 99, true, false, 0},
    Generation{"8.9", "Ada", 99, true, true, 0},
    Generation{"9.0", "Hopper", 227, true, true, 256},
    Generation{"10.0", "Blackwell", 227, true, true, 128},
    Generation{"12.0", "Blackwell", 99, true, true, 0},
};

// A name that stands for several sizes means the smallest.
constexpr std::array cards{
    Card{"P100", "6.0", 16},      Card{"P40", "6.1", 24},          Card{"V100", "7.0", 16},
    Card{"V100 32GB", "7.0", 32}, Card{"T4", "7.5", 16},           Card{"A30", "8.0", 24},
    Card{"A100", "8.0", 40},      Card{"A100 80GB", "8.0", 80},    Card{"A10", "8.6", 24},
    Card{"A10G", "8.6", 24},      Card{"A40", "8.6", 48},          Card{"RTX A6000", "8.6", 48},
    Card{"RTX 3090", "8.6", 24},  Card{"L4", "8.9", 24},           Card{"L40", "8.9", 48},
    Card{"L40S", "8.9", 48},      Card{"RTX 6000 Ada", "8.9", 48}, Card{"RTX 4090", "8.9", 24},
    Card{"H100", "9.0", 80},      Card{"H100 NVL", "9.0", 94},     Card{"H20", "9.0", 96},
    Card{"H200", "9.0", 141},     Card{"B200", "10.0", 180},       Card{"B300", "10.3", 270},
    Card{"RTX 5080", "12.0", 16}, Card{"RTX 5090", "12.0", 32},    Card{"RTX PRO 6000", "12.0", 96},
};

// Error correction, the driver and a process's own context take up to 7% of what a card is sold with.
constexpr uint64_t usable_percent = 93;

// Without case, punctuation, and the words that do not tell cards apart.
std::string essence_of(std::string_view name) {
  std::string essence;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) essence += static_cast<char>(std::tolower(c));
  }
  for (const std::string_view word :
       {"nvidia", "tesla", "geforce", "rtx", "generation", "pcie", "sxm2", "sxm4", "sxm5", "sxm", "hbm3e", "hbm3"}) {
    if (const size_t at = essence.find(word); at != std::string::npos) essence.erase(at, word.size());
  }
  return essence;
}

}  // namespace

const Generation* find_generation(std::string_view capability) {
  const auto major_of = [](std::string_view text) { return text.substr(0, text.find('.')); };
  const Generation* found = nullptr;
  for (const Generation& generation : generations) {
    if (major_of(generation.capability) == major_of(capability) && generation.capability <= capability)
      found = &generation;
  }
  return found;
}

std::span<const Card> known_cards() { return cards; }

Device describe_card(const Card& card) {
  const Generation& generation = *find_generation(card.capability);
  Device device{.accelerator = "cuda",
                .name = std::string(card.name),
                .memory_bytes = (static_cast<uint64_t>(card.memory_gb) << 30) / 100 * usable_percent,
                .capability = std::string(card.capability),
                .precisions = {"fp32"},
                .shared_memory_bytes = static_cast<uint64_t>(generation.shared_memory_kib) << 10};
  if (generation.bf16) device.precisions.insert(device.precisions.begin(), "bf16");
  return device;
}

const Card& find_card(std::string_view name) {
  const std::string wanted = essence_of(name);
  std::vector<std::string_view> names;
  for (const Card& card : cards) {
    const std::string essence = essence_of(card.name);
    if (wanted == essence || wanted == fmt::format("{}{}gb", essence, card.memory_gb)) return card;
    names.push_back(card.name);
  }
  throw Error(FailureClass::bad_config, fmt::format("hone knows no GPU called {}", excerpt(name)),
              fmt::format("name one of {}", fmt::join(names, ", ")));
}

}  // namespace hone
