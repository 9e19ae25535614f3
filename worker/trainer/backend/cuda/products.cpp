#include "worker/trainer/backend/cuda/products.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "worker/trainer/backend/cuda/kernels/kernels.hpp"
#include "worker/trainer/backend/cuda/sizes.hpp"
#include "worker/trainer/backend/cuda/status.hpp"

namespace hone::trainer::gpu {
namespace {

// What NVIDIA recommends for Hopper; older GPUs use less.
constexpr uint64_t workspace_bytes = uint64_t{32} << 20;
// The token count changes with every micro-batch. A forgotten choice is made again, the same way.
constexpr size_t choices_max = 8192;

void check_blas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw failure(cudaErrorMemoryAllocation, doing);
  // Most often an earlier kernel has failed, and only CUDA knows how.
  check(cudaDeviceSynchronize(), doing);
  throw Error(FailureClass::software_bug,
              fmt::format("cuBLASLt returned {} while {}", cublasLtGetStatusName(status), doing),
              "Report it as a bug in hone");
}

bool declined(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH;
}

template <class Descriptor, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Descriptor*, Attribute, const void*, size_t), Descriptor& descriptor,
         Attribute attribute, const Value& value) {
  check_blas(setter(&descriptor, attribute, static_cast<const void*>(&value), sizeof(Value)), "describing a product");
}

}  // namespace

// cuBLASLt is column-major, so it sees each of our matrices transposed. We ask it for out' = op(b)' op(a)': its A is
// our b and its B our a, each with its own flag. Its bias runs down the columns of out', which are our rows.
struct Products::Problem {
  explicit Problem(const Matmul& matmul)
      : op(matmul), operands{op.b, op.a, op.addend.empty() ? op.out : op.addend, op.out} {
    // A single row may have any stride, but a leading dimension must cover it.
    for (Tensor& operand : operands) operand.stride = std::max(operand.stride, operand.cols);

    // CUBLAS_COMPUTE_32F sums in f32 and never rounds f32 inputs to TF32.
    check_blas(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a product");
    const auto flag = [](bool transposed) -> int32_t { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSA, flag(op.transpose_b));
    set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSB, flag(op.transpose_a));
    if (!op.bias.empty()) {
      set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, op.bias.data);
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      const Tensor& operand = operands[i];
      const cudaDataType_t type = operand.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
      check_blas(cublasLtMatrixLayoutInit(&layouts[i], type, operand.cols, operand.rows, operand.stride),
                 "describing a product");
    }
  }

  Key key() const {
    Key fields{op.transpose_a, op.transpose_b, op.bias.empty() ? 0 : row_alignment(op.bias)};
    size_t next = 3;
    for (const Tensor& operand : operands) {
      for (const int64_t field : {static_cast<int64_t>(operand.dtype), operand.rows, operand.cols, operand.stride,
                                  int64_t{row_alignment(operand)}}) {
        fields.at(next++) = field;
      }
    }
    return fields;
  }

  const Matmul& op;
  std::array<Tensor, 4> operands;  // Its A, B, C and D.
  cublasLtMatmulDescOpaque_t product{};
  std::array<cublasLtMatrixLayoutOpaque_t, 4> layouts{};
};

Products::Products(Context& context)
    : context_(context), workspace_(context.allocate(workspace_bytes, "cuBLASLt's workspace")) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "starting it");
  handle_.reset(handle);
}

// The heuristic's first choice, never the winner of a timing, which could differ from run to run.
Products::Choice Products::choose(Problem& problem) const {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check_blas(cublasLtMatmulPreferenceInit(&preference), "describing a product");
  set(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // A long inner dimension may be split, but only into f32 parts that a second step adds in order.
  set(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  constexpr std::array alignments{
      CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
      CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
  for (size_t i = 0; i < alignments.size(); ++i) {
    set(cublasLtMatmulPreferenceSetAttribute, preference, alignments[i],
        static_cast<uint32_t>(row_alignment(problem.operands[i])));
  }

  auto& [a, b, c, d] = problem.layouts;
  cublasLtMatmulHeuristicResult_t result{};
  int count = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), &problem.product, &a, &b, &c, &d, &preference, 1, &result, &count);
  // Some releases answer a layout that they have no kernel for with "invalid value".
  if (declined(status) || status == CUBLAS_STATUS_INVALID_VALUE) return std::nullopt;
  check_blas(status, "choosing an algorithm");
  return count > 0 && result.state == CUBLAS_STATUS_SUCCESS ? Choice(result.algo) : std::nullopt;
}

bool Products::run_library(const Matmul& op) {
  if (op.a.empty()) return false;
  // The heuristic can pick a kernel that faults on a misaligned bias, and which type a bias has beside a wider output
  // differs between releases.
  if (!op.bias.empty() && (row_alignment(op.bias) < vector_bytes || op.out.dtype != op.a.dtype)) return false;

  Problem problem(op);
  const Key key = problem.key();
  auto found = choices_.find(key);
  if (found == choices_.end()) {
    if (choices_.size() >= choices_max) choices_.clear();
    found = choices_.emplace(key, choose(problem)).first;
  }
  if (!found->second) return false;

  const float beta = op.addend.empty() ? 0 : 1;
  const auto& [a, b, c, d] = problem.operands;
  auto& [a_layout, b_layout, c_layout, d_layout] = problem.layouts;
  const cublasStatus_t status = cublasLtMatmul(handle_.get(), &problem.product, &op.alpha, a.data, &a_layout, b.data,
                                               &b_layout, &beta, c.data, &c_layout, d.data, &d_layout, &*found->second,
                                               workspace_.get(), workspace_bytes, context_.stream());
  if (declined(status)) return false;
  check_blas(status, "multiplying matrices");
  return true;
}

void Products::run(const Matmul& op) {
  if (op.out.empty() || run_library(op)) return;

  // Not every algorithm can read its addend from one place and write to another.
  if (!op.addend.empty() && op.addend.data != op.out.data) {
    enqueue(context_.stream(), Copy{.from = op.addend, .to = op.out});
    Matmul in_place = op;
    in_place.addend = op.out;
    run(in_place);
    return;
  }
  if (!op.a.empty() && !std::exchange(warned_, true)) {
    spdlog::info("cuBLASLt has no kernel for a {} x {} product with this layout; using a slower one of hone's own",
                 op.out.rows, op.out.cols);
  }
  enqueue(context_.stream(), op);
}

}  // namespace hone::trainer::gpu
