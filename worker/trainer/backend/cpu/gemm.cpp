#include "worker/trainer/backend/cpu/gemm.hpp"

#include <dnnl.h>
#include <fmt/format.h>

#include <new>

#include "common/error.hpp"

namespace hone::trainer::cpu {

void gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out) {
  const int64_t inner = a.transposed ? a.tensor.rows : a.tensor.cols;
  assert(out.rows == (a.transposed ? a.tensor.cols : a.tensor.rows));
  assert(out.cols == (b.transposed ? b.tensor.rows : b.tensor.cols));
  assert(inner == (b.transposed ? b.tensor.cols : b.tensor.rows));
  const dnnl_status_t status = dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', out.rows, out.cols, inner,
                                          alpha, a.tensor.row<float>(0), a.tensor.stride, b.tensor.row<float>(0),
                                          b.tensor.stride, beta, out.row<float>(0), out.stride);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) {
    throw Error(FailureClass::software_bug,
                fmt::format("oneDNN refused a {} x {} x {} product with status {}", out.rows, out.cols, inner,
                            static_cast<int>(status)),
                "report this to hone's maintainers");
  }
}

std::string gemm_identity() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{}, instruction set {:#x}", version->major, version->minor, version->patch,
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

}  // namespace hone::trainer::cpu
