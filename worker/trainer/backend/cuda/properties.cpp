#include "worker/trainer/backend/cuda/properties.hpp"

#include <fmt/format.h>

#include "common/environment.hpp"
#include "proto/hardware/catalog.hpp"
#include "worker/trainer/backend/cuda/status.hpp"

namespace hone::trainer::gpu {
namespace {

// On later ones it is tried even where no release is known to serve, since the trial is safe there.
constexpr int first_cudnn_generation = 8;

std::string uuid_of(const cudaDeviceProp& properties) {
  std::string text = "GPU";
  for (size_t at = 0; at < sizeof(properties.uuid.bytes); ++at) {
    if (at == 0 || (at >= 4 && at <= 10 && at % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(properties.uuid.bytes[at]));
  }
  return text;
}

void impose(const Card& card, Properties& properties) {
  const Device like = describe_card(card);
  if (std::stod(like.capability) > std::stod(properties.capability)) {
    throw Error(FailureClass::bad_config, fmt::format("{} is newer than {}", like.name, properties.name),
                "name an older card");
  }
  properties.name += " like " + like.name;
  properties.major = std::stoi(like.capability);
  properties.capability = like.capability;
  properties.shared_memory_bytes = std::min(properties.shared_memory_bytes, like.shared_memory_bytes);
  properties.memory_bytes = std::min(properties.memory_bytes, like.memory_bytes);
  properties.may_try_cudnn = find_generation(like.capability)->fast_head_size_max > 0;
}

}  // namespace

Properties properties_of(int index) {
  cudaDeviceProp real{};
  check(cudaGetDeviceProperties(&real, index), "reading a GPU's properties");
  Properties properties{.name = static_cast<const char*>(real.name),
                        .uuid = uuid_of(real),
                        .major = real.major,
                        .capability = fmt::format("{}.{}", real.major, real.minor),
                        .multiprocessors = real.multiProcessorCount,
                        .shared_memory_bytes = std::max(real.sharedMemPerBlockOptin, real.sharedMemPerBlock),
                        .memory_bytes = real.totalGlobalMem,
                        .may_try_cudnn = real.major >= first_cudnn_generation};
  try {
    if (const std::optional<std::string> name = variable("HONE_GPU_LIKE")) impose(find_card(*name), properties);
  } catch (const Error& error) {
    throw error.at("HONE_GPU_LIKE");
  }
  return properties;
}

}  // namespace hone::trainer::gpu
