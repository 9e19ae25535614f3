#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "worker/trainer/backend/cuda/attention_paths.hpp"

namespace hone::trainer::gpu {

// Sends each attention call to cuDNN if that has proved itself for the shape, and to the plain path otherwise.
class Attention {
 public:
  explicit Attention(Context& context) : context_(context) {}

  void prepare(const Workload& workload);
  // The path of each prepared shape: "plain", or "cudnn" and its plans as rows x length.
  std::string identity() const;
  const std::optional<std::string>& setback() const { return setback_; }

  void set_rows(std::span<const int32_t> lengths);
  // Adds what its calls depend on, besides the operation and device memory. A workspace that has grown has moved.
  void describe_calls(std::vector<int64_t>& key) const;
  void run(const AttentionForward& op);
  void run(const AttentionBackward& op);

 private:
  std::string choose_path(const AttentionShape& shape, const Workload& workload);
  CudnnAttention* cudnn_for(const AttentionForward& op) const;

  Context& context_;
  PlainAttention plain_{context_};
  Scratch workspace_{context_, "cuDNN's attention workspace"};
  std::vector<std::unique_ptr<CudnnAttention>> cudnn_;
  std::vector<std::string> paths_;
  std::optional<std::string> setback_;
};

}  // namespace hone::trainer::gpu
