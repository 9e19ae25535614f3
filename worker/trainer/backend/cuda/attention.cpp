#include "worker/trainer/backend/cuda/attention.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <tuple>

#include "common/environment.hpp"
#include "common/error.hpp"
#include "common/words.hpp"
#include "worker/trainer/backend/cuda/attention_trial.hpp"

namespace hone::trainer::gpu {
namespace {

// The way out when cuDNN fails in a manner that the check cannot survive.
bool cudnn_allowed() {
  const std::string choice = variable("HONE_CUDA_ATTENTION").value_or("auto");
  if (choice == "auto" || choice == "plain") return choice == "auto";
  throw Error(FailureClass::environment, fmt::format("HONE_CUDA_ATTENTION is {}", excerpt(choice)),
              "Set it to auto or plain");
}

auto fields_of(const AttentionShape& shape) {
  return std::tie(shape.heads, shape.kv_heads, shape.head_size, shape.window, shape.scale);
}

}  // namespace

void Attention::prepare(const Workload& workload) {
  plain_.reserve(workload);
  const bool try_cudnn = cudnn_allowed() && workload.dtype == DType::bf16;
  if (!try_cudnn) setback_ = cudnn_allowed() ? "cuDNN's attention needs bf16" : "HONE_CUDA_ATTENTION is plain";
  for (const AttentionShape& shape : workload.attention) {
    paths_.push_back(try_cudnn ? choose_path(shape, workload) : "plain");
  }
  if (cudnn_.empty()) workspace_.release();
}

std::string Attention::choose_path(const AttentionShape& shape, const Workload& workload) {
  const std::vector<PlanSize> sizes = plan_sizes(shape, workload);
  if (sizes.empty()) {
    setback_ = "cuDNN would need too much memory";
    return "plain";
  }
  try {
    auto cudnn = std::make_unique<CudnnAttention>(context_, workspace_, shape, sizes, workload.rows_max);
    verify_cudnn(context_, *cudnn, plain_);
    cudnn_.push_back(std::move(cudnn));
  } catch (const Error& error) {
    if (error.failure_class() != FailureClass::unsupported_hardware) throw;
    spdlog::warn("Using hone's own attention, which is slower: {}", error.cause());
    setback_ = error.cause();
    return "plain";
  }

  if (sizes.back().length < workload.row_length_max) {
    spdlog::warn("Rows of over {} tokens use hone's own attention, which is slower: cuDNN would need too much memory",
                 sizes.back().length);
  }
  std::string path = "cudnn";
  for (const PlanSize& size : sizes) path += fmt::format(" {}x{}", size.rows, size.length);
  return path;
}

std::string Attention::identity() const { return fmt::format("{}", fmt::join(paths_, ", ")); }

void Attention::set_rows(std::span<const int32_t> lengths) {
  plain_.set_rows(lengths);
  for (const auto& cudnn : cudnn_) cudnn->set_rows(lengths);
}

CudnnAttention* Attention::cudnn_for(const AttentionForward& op) const {
  for (const auto& cudnn : cudnn_) {
    if (op.qkv.dtype == DType::bf16 && fields_of(cudnn->shape()) == fields_of(op.shape)) return cudnn.get();
  }
  return nullptr;
}

void Attention::run(const AttentionForward& op) {
  CudnnAttention* const cudnn = cudnn_for(op);
  if (cudnn == nullptr || !cudnn->run(op)) plain_.run(op);
}

void Attention::run(const AttentionBackward& op) {
  CudnnAttention* const cudnn = cudnn_for(op.forward);
  if (cudnn == nullptr || !cudnn->run(op)) plain_.run(op);
}

}  // namespace hone::trainer::gpu
