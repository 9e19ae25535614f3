#include "worker/trainer/backend/cuda/cuda.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cassert>
#include <fstream>

#include "worker/trainer/backend/cuda/attention.hpp"
#include "worker/trainer/backend/cuda/products.hpp"
#include "worker/trainer/backend/cuda/sizes.hpp"
#include "worker/trainer/backend/cuda/status.hpp"

namespace hone::trainer {
namespace gpu {
namespace {

constexpr int first_bf16_generation = 8;

// Once true, the process has state on a GPU that a probe must leave alone.
std::atomic<bool> any_opened = false;

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading a GPU's properties");
  return properties;
}

std::string name_of(const cudaDeviceProp& properties) { return static_cast<const char*>(properties.name); }

std::string capability_of(const cudaDeviceProp& properties) {
  return fmt::format("{}.{}", properties.major, properties.minor);
}

// As nvidia-smi writes it.
std::string uuid_of(const cudaDeviceProp& properties) {
  std::string text = "GPU";
  for (size_t at = 0; at < sizeof(properties.uuid.bytes); ++at) {
    if (at == 0 || (at >= 4 && at <= 10 && at % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(properties.uuid.bytes[at]));
  }
  return text;
}

// The release, where the kernel module tells it; otherwise the newest CUDA that the driver supports.
std::string driver_version() {
  if (std::string release; std::ifstream("/sys/module/nvidia/version") >> release) return release;
  int version = 0;
  check(cudaDriverGetVersion(&version), "reading the driver's version");
  return "CUDA " + cuda_version_name(version);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index) : context_(index), properties_(properties_of(index)) {
    check(kernels_status(), "opening the GPU");
  }

  void* allocate(size_t bytes) override {
    return allocations_.emplace_back(context_.allocate(bytes, "weights and activations")).get();
  }

  uint64_t available_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "reading the GPU's free memory");
    return free;
  }

  void prepare(const Workload& workload) override { attention_.prepare(workload); }
  uint64_t peak_bytes() const override { return context_.peak_bytes(); }

  std::map<std::string, std::string> identity() const override {
    // cuBLASLt chooses by the number of multiprocessors, which differs between slices of one model.
    return {{"gpu", fmt::format("{}, capability {}, {} multiprocessors", name_of(properties_),
                                capability_of(properties_), properties_.multiProcessorCount)},
            {"cuda", cuda_version_name(CUDART_VERSION)},
            {"blas", fmt::format("cuBLASLt {}", cublasLtGetVersion())},
            {"cudnn", cudnn_version()},
            {"attention", attention_.identity()}};
  }

  std::optional<std::string> attention_setback() const override { return attention_.setback(); }

  void* stream() const override { return context_.stream(); }

  void upload(const void* from, const Tensor& to) override { context_.upload(from, to.data, dense_bytes(to)); }
  void download(const Tensor& from, void* to) override { context_.download(from.data, to, dense_bytes(from)); }
  void zero(const Tensor& contiguous) override { context_.zero(contiguous.data, dense_bytes(contiguous)); }
  void set_rows(std::span<const int32_t> lengths) override { attention_.set_rows(lengths); }

  void run(const Copy& op) override { enqueue(context_.stream(), op); }
  void run(const Matmul& op) override { products_.run(op); }
  void run(const Gather& op) override { enqueue(context_.stream(), op); }
  void run(const Scatter& op) override { enqueue(context_.stream(), op); }
  void run(const NormForward& op) override { enqueue(context_.stream(), op); }
  void run(const NormBackward& op) override { enqueue(context_.stream(), op); }
  void run(const Rotary& op) override { enqueue(context_.stream(), op); }
  void run(const AttentionForward& op) override { attention_.run(op); }
  void run(const AttentionBackward& op) override { attention_.run(op); }
  void run(const ActivationForward& op) override { enqueue(context_.stream(), op); }
  void run(const ActivationBackward& op) override { enqueue(context_.stream(), op); }
  void run(const Dropout& op) override { enqueue(context_.stream(), op); }
  void run(const CrossEntropy& op) override { enqueue(context_.stream(), op); }
  void run(const Sum& op) override { enqueue(context_.stream(), op, static_cast<float*>(partials_.get())); }
  void run(const AdamW& op) override { enqueue(context_.stream(), op); }

 private:
  static size_t dense_bytes(const Tensor& tensor) {
    assert(tensor.contiguous());
    return bytes_of(tensor);
  }

  Context context_;
  cudaDeviceProp properties_;
  Products products_{context_};
  Attention attention_{context_};
  Buffer partials_ = context_.allocate(sum_partials_max * sizeof(float), "partial sums");
  std::vector<Buffer> allocations_;
};

Device describe_gpu(int index) {
  constexpr std::string_view doing = "probing it";
  const cudaDeviceProp properties = properties_of(index);
  check(cudaSetDevice(index), doing);
  size_t free = 0;
  size_t total = 0;
  cudaError_t status = kernels_status();
  if (status == cudaSuccess) status = cudaMemGetInfo(&free, &total);
  // Asking made a context, which would hold hundreds of megabytes on a GPU that this process may never use.
  if (!any_opened) check(cudaDeviceReset(), doing);
  if (status != cudaSuccess)
    throw failure(status, doing).at(fmt::format("{} of capability {}", name_of(properties), capability_of(properties)));

  Device device{.accelerator = "cuda",
                .index = index,
                .name = name_of(properties),
                .memory_bytes = free,
                .capability = capability_of(properties),
                .precisions = {"fp32"},
                .uuid = uuid_of(properties),
                .driver = driver_version(),
                .shared_memory_bytes = properties.sharedMemPerBlockOptin,
                .libraries = {{"CUDA", cuda_version_name(CUDART_VERSION)}, {"cuDNN", cudnn_version()}}};
  if (properties.major >= first_bf16_generation) device.precisions.insert(device.precisions.begin(), "bf16");
  return device;
}

std::vector<Device> probe_gpus() {
  constexpr std::string_view doing = "looking for GPUs";
  int count = 0;
  check(cudaGetDeviceCount(&count), doing);
  if (count == 0) throw failure(cudaErrorNoDevice, doing);
  int current = 0;
  check(cudaGetDevice(&current), doing);

  std::vector<Device> devices;
  std::vector<Error> failures;
  for (int index = 0; index < count; ++index) {
    try {
      devices.push_back(describe_gpu(index));
    } catch (const Error& error) {
      failures.push_back(error.at(fmt::format("GPU {}", index)));
    }
  }
  if (any_opened) check(cudaSetDevice(current), doing);
  if (devices.empty()) throw Error(failures.front());
  for (const Error& error : failures) spdlog::warn("{}", error.what());
  return devices;
}

std::unique_ptr<Backend> open_gpu(const Device& device) {
  any_opened = true;
  return std::make_unique<CudaBackend>(device.index);
}

}  // namespace
}  // namespace gpu

Platform cuda_platform() { return {.probe = gpu::probe_gpus, .open = gpu::open_gpu}; }

}  // namespace hone::trainer
