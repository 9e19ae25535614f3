#include "worker/trainer/backend/cuda/attention.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "common/environment.hpp"
#include "common/error.hpp"
#include "common/words.hpp"
#include "worker/trainer/backend/cuda/attention_trial.hpp"

namespace hone::trainer::gpu {
namespace {

// Why cuDNN is not even tried, if so. The variable is the way out when it fails in a manner that the check cannot
// survive.
std::optional<std::string> reason_for_plain(const Properties& gpu, DType dtype) {
  const std::string choice = variable("HONE_CUDA_ATTENTION").value_or("auto");
  if (choice != "auto" && choice != "plain") {
    throw Error(FailureClass::environment, fmt::format("HONE_CUDA_ATTENTION is {}", excerpt(choice)),
                "Set it to auto or plain");
  }
  if (choice == "plain") return "HONE_CUDA_ATTENTION is plain";
  if (!gpu.may_try_cudnn) return fmt::format("cuDNN's does not serve capability {}", gpu.capability);
  if (dtype == DType::f32) return "cuDNN's attention needs bf16 or fp16";
  return std::nullopt;
}

}  // namespace

void Attention::prepare(const Workload& workload) {
  plain_.reserve(workload);
  workspace_.borrow(workload.idle_memory);
  setback_ = reason_for_plain(context_.properties(), workload.dtype);
  const bool try_cudnn = !setback_;
  for (const AttentionShape& shape : workload.attention) {
    paths_.push_back(try_cudnn ? choose_path(shape, workload) : "plain");
  }
  if (cudnn_.empty()) workspace_.release();
}

std::string Attention::choose_path(const AttentionShape& shape, const Workload& workload) {
  if (const auto need = beyond_plans(shape)) {
    setback_ = fmt::format("hone does not use cuDNN for {}", *need);
    return "plain";
  }
  const std::vector<PlanSize> sizes = plan_sizes(shape, workload);
  if (sizes.empty()) {
    setback_ = "cuDNN would need too much memory";
    return "plain";
  }
  try {
    auto cudnn =
        std::make_unique<CudnnAttention>(context_, workspace_, workload.dtype, shape, sizes, workload.rows_max);
    verify_cudnn(context_, workspace_, *cudnn, plain_);
    cudnn_.push_back(std::move(cudnn));
  } catch (const Error& error) {
    if (error.failure_class() != FailureClass::unsupported_hardware) throw;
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

void Attention::describe_calls(std::vector<int64_t>& key) const {
  plain_.describe_calls(key);
  for (const auto& cudnn : cudnn_) cudnn->describe_calls(key);
}

CudnnAttention* Attention::cudnn_for(const AttentionForward& op) const {
  for (const auto& cudnn : cudnn_) {
    if (op.qkv.dtype == cudnn->dtype() && op.shape == cudnn->shape()) return cudnn.get();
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
