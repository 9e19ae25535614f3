// What only an emulated GPU can show: missing drivers, libraries that refuse or lie, and every wait.

#include <cmath>
#include <set>
#include <utility>

#include "common/activity.hpp"
#include "proto/hardware/support.hpp"
#include "tests/worker/trainer/backend/cuda/emulation/emulator.hpp"
#include "tests/worker/trainer/backend/cuda/operations/comparison.hpp"
#include "tests/worker/trainer/engine/fixture/fixture.hpp"
#include "worker/trainer/backend/cuda/cuda.hpp"
#include "worker/trainer/self_test/self_test.hpp"

namespace hone::trainer::testing {
namespace {

using emulator::counts;
using emulator::machine;
using hone::testing::check_error;

// Puts the usual machine back when a test ends.
struct UsualMachine {
  UsualMachine() { counts = {}; }
  UsualMachine(const UsualMachine&) = delete;
  UsualMachine& operator=(const UsualMachine&) = delete;
  ~UsualMachine() { machine = {}; }
};

constexpr AttentionShape small_shape{.heads = 2, .kv_heads = 1, .head_size = 16, .scale = 0.25F};

Workload small_workload() {
  return {.dtype = DType::bf16, .attention = {small_shape}, .tokens_max = 200, .rows_max = 4, .row_length_max = 100};
}

void probe() { cuda_platform().probe(); }

TEST_CASE_FIXTURE(UsualMachine, "the probe lists each GPU with its precisions") {
  machine.gpus = 2;
  const std::vector<Device> devices = cuda_platform().probe();
  REQUIRE(devices.size() == 2);
  CHECK(devices[1].accelerator == "cuda");
  CHECK(devices[1].index == 1);
  CHECK(devices[1].capability == "9.0");
  CHECK(devices[1].memory_bytes == machine.memory_bytes);
  CHECK(devices[1].precisions == std::vector<std::string>{"bf16", "fp16", "fp32"});
  machine.generation = 7;
  CHECK(first_gpu().precisions == std::vector<std::string>{"fp16", "fp32"});
  const hone::testing::ScopedVariable like("HONE_GPU_LIKE", "A100");
  check_error(probe, FailureClass::bad_config, {"HONE_GPU_LIKE", "A100 is newer"});
}

TEST_CASE_FIXTURE(UsualMachine, "the probe says why no GPU is usable") {
  machine = {.driver_version = 0};
  check_error(probe, FailureClass::environment, {"no NVIDIA driver", "resources.accelerator"});
  machine = {.driver_version = 11080};
  check_error(probe, FailureClass::environment, {"supports CUDA 11.8", "Update the driver"});
  machine = {.gpus = 0};
  check_error(probe, FailureClass::environment, {"sees no GPU", "CUDA_VISIBLE_DEVICES"});
  machine = {.generation = 6};
  check_error(probe, FailureClass::unsupported_hardware, {"GPU 0", "no code for", "CMAKE_CUDA_ARCHITECTURES"});
}

TEST_CASE_FIXTURE(UsualMachine, "the self-test finds each way in which a GPU falls short") {
  const auto test = [] { return self_test(cuda_platform(), first_gpu()); };
  const Device sound = test();
  for (const char* feature :
       {"fp32", "bf16", "fp16", "int8", "nf4", "fp8", "attention_64", "attention_256", "exact_resume"})
    CHECK(sound.trials.at(feature).empty());
  CHECK(sound.trials.at("collectives") == "this trainer was built without NCCL");

  machine = {.wrong_products = DType::f32};
  CHECK(test().defect().value().starts_with("a matrix product gave "));

  machine = {.wrong_products = DType::bf16};
  const Device without_bf16 = test();
  CHECK(without_bf16.precisions == std::vector<std::string>{"fp16", "fp32"});
  CHECK(quantisation_support(without_bf16, "fp8").status == SupportLevel::fallback);

  machine = {.blas = emulator::Blas::declines_fp8_with_bias};
  CHECK(test().trials.at("fp8") == "cuBLASLt has no kernel for a product in FP8");

  machine = {.unsteady_products = true, .cudnn = emulator::Cudnn::zero_gradients};
  const Device shaky = test();
  CHECK(shaky.precisions == sound.precisions);
  CHECK(shaky.trials.at("attention_128").starts_with("cuDNN's query gradients differ"));
  CHECK(shaky.trials.at("exact_resume") == "a matrix product gave other bits the second time");

  machine = {.memory_bytes = 1000};
  check_error(test, FailureClass::gpu_oom, {"too little"});
}

TEST_CASE_FIXTURE(UsualMachine, "a fault on the GPU comes back in its class") {
  const auto backend = cuda_platform().open(first_gpu());
  const Tensor tensor{backend->allocate(sizeof(float)), DType::f32, 1, 1, 1};
  float value = 0;
  const auto download = [&] { backend->download(tensor, &value); };
  machine.fault = cudaErrorECCUncorrectable;
  check_error(download, FailureClass::hardware_fault, {"uncorrectable", "while waiting for the GPU"});
  machine.fault = cudaErrorIllegalAddress;
  check_error(download, FailureClass::crash, {"memory that it does not own"});
  machine.fault = cudaErrorMisalignedAddress;
  check_error(download, FailureClass::software_bug, {"bug in hone"});
}

TEST_CASE_FIXTURE(UsualMachine, "products go to cuBLASLt whenever it can take them") {
  for (const auto blas : {emulator::Blas::usual, emulator::Blas::only_in_place, emulator::Blas::declines_all}) {
    CAPTURE(blas);
    machine.blas = blas;
    counts.blas_products = 0;
    Comparison comparison;
    for (const bool transpose_a : {false, true}) {
      for (const bool transpose_b : {false, true}) {
        comparison.check([&](Bench& bench) { multiply(bench, transpose_a, transpose_b); }, {.every_placement = false});
      }
    }
    // Three products in each of four orientations, twice in three types.
    CHECK(counts.blas_products == (blas == emulator::Blas::declines_all ? 0 : 72));
  }
}

TEST_CASE_FIXTURE(UsualMachine, "attention falls back when cuDNN refuses or is wrong") {
  using enum emulator::Cudnn;
  for (const auto cudnn : {works, refuses, zero_gradients, writes_beyond_the_end, trusts_its_workspace}) {
    CAPTURE(cudnn);
    machine.cudnn = cudnn;
    Comparison comparison;
    comparison.prepare(small_workload());
    CHECK(comparison.gpu().identity().at("attention") == (cudnn == works ? "cudnn 4x128" : "plain"));
    counts.cudnn_calls = 0;
    comparison.check([](Bench& bench) { attend(bench, small_shape, std::vector{40, 9}); }, attention_rigour);
    CHECK((counts.cudnn_calls > 0) == (cudnn == works));
  }
}

TEST_CASE_FIXTURE(UsualMachine, "cuDNN is tried on a long row when the run may have one") {
  machine.cudnn = emulator::Cudnn::wrong_on_long_rows;
  for (const int64_t length : {100, 400}) {
    Workload workload = small_workload();
    workload.tokens_max = workload.row_length_max = length;
    const auto backend = cuda_platform().open(first_gpu());
    backend->prepare(workload);
    CHECK(backend->attention_setback().has_value() == (length == 400));
  }
}

TEST_CASE_FIXTURE(UsualMachine, "a row too long for the plans takes the plain path") {
  Comparison comparison;
  comparison.prepare(small_workload());
  counts.cudnn_calls = 0;
  comparison.check([](Bench& bench) { attend(bench, small_shape, std::vector{9, 129}); }, attention_rigour);
  CHECK(counts.cudnn_calls == 0);
}

TEST_CASE_FIXTURE(UsualMachine, "an unknown attention path is refused") {
  const auto backend = cuda_platform().open(first_gpu());
  const hone::testing::ScopedVariable path("HONE_CUDA_ATTENTION", "flash");
  check_error([&] { backend->prepare(small_workload()); }, FailureClass::environment, {"flash", "auto or plain"});
}

TEST_CASE_FIXTURE(UsualMachine, "after prepare, only a download waits and nothing is allocated") {
  const auto backend = cuda_platform().open(first_gpu());
  constexpr size_t bytes = size_t{4} << 20;
  const std::span memory(static_cast<std::byte*>(backend->allocate(bytes)), bytes);
  backend->prepare(small_workload());
  const emulator::Counts before = counts;

  Bench bench(*backend, memory, DType::bf16, false, {});
  for (const auto& lengths : {std::vector{3}, {50, 50, 50, 50}, {100, 1}}) {
    attend(bench, small_shape, lengths);
    multiply(bench, false, true);
    backend->run(Sum{bench.random(DType::f32, 1, 5000), true, bench.random(DType::f32, 1, 1)});
  }
  CHECK(counts.waits == before.waits);
  bench.results();
  CHECK(counts.waits == before.waits + 1);
  CHECK(counts.bytes_held == before.bytes_held);
  CHECK(backend->peak_bytes() == counts.bytes_peak);
}

TEST_CASE_FIXTURE(UsualMachine,
                  "plain attention takes more shared memory where there is more, and gives the same bits") {
  const hone::testing::ScopedVariable path("HONE_CUDA_ATTENTION", "plain");
  constexpr AttentionShape wide{.heads = 1, .kv_heads = 1, .head_size = 128, .scale = 0.1F};
  std::vector<size_t> used;
  std::set<std::vector<float>> gradients;
  for (const size_t kib : {48, 64, 227}) {
    machine.shared_memory_bytes = kib << 10;
    counts = {};
    const auto backend = cuda_platform().open(first_gpu());
    constexpr size_t bytes = size_t{1} << 20;
    Bench bench(*backend, {static_cast<std::byte*>(backend->allocate(bytes)), bytes}, DType::f16, false, {});
    attend(bench, wide, std::vector{70});
    std::vector<float> gradient = bench.results().back();
    std::erase_if(gradient, [](float value) { return std::isnan(value); });
    gradients.insert(gradient);
    used.push_back(counts.shared_memory_bytes);
  }
  CHECK((used[0] < used[1] && used[1] < used[2]));
  CHECK(gradients.size() == 1);
}

TEST_CASE_FIXTURE(UsualMachine,
                  "work is replayed from its second time on, by its key and its rows, unless capture fails") {
  for (const bool refuses : {false, true}) {
    machine.refuses_capture = refuses;
    const auto backend = cuda_platform().open(first_gpu());
    backend->prepare(small_workload());
    const Tensor memory{backend->allocate(2 * sizeof(float)), DType::f32, 1, 2, 2};
    backend->upload(std::array{1.0F, 0.0F}.data(), memory);
    counts.graph_launches = 0;
    for (const auto& [key, rows] : {std::pair(1, 1), {1, 1}, {2, 1}, {1, 2}, {1, 1}}) {
      backend->set_rows(std::vector(rows, 10 / rows));
      backend->repeat(key, [&] { backend->run(Sum{memory.col_range(0, 1), false, memory.col_range(1, 1)}); });
    }
    std::array<float, 2> values{};
    const uint64_t activity = activity_count;
    backend->download(memory, values.data());
    CHECK(values[1] == 5);
    CHECK(std::cmp_equal(activity_count - activity, counts.graph_launches));
    CHECK(counts.graph_launches == (refuses ? 0 : 2));
  }
}

TEST_CASE_FIXTURE(UsualMachine,
                  "tuning takes the fastest algorithm that keeps the bits, and times nothing that is known") {
  SUBCASE("when the others always differ") { machine.blas = emulator::Blas::usual; }
  SUBCASE("when they differ on few operands") { machine.blas = emulator::Blas::rarely_differs; }
  const auto backend = cuda_platform().open(first_gpu());
  const auto matrix = [&] { return Tensor{backend->allocate(size_t{64} * 64 * 2), DType::bf16, 64, 64, 64}; };
  const Tensor out = matrix();
  const std::array products{Matmul{.a = matrix(), .b = matrix(), .addend = out, .out = out}};
  const Tuning tuning = backend->tune(products, {});
  REQUIRE(tuning.size() == 1);
  CHECK(tuning.begin()->second == 1);

  counts.blas_products = 0;
  CHECK(backend->tune(products, tuning) == tuning);
  CHECK(counts.blas_products == 0);
}

TEST_CASE_FIXTURE(UsualMachine, "tuning leaves out an algorithm that fails") {
  machine.blas = emulator::Blas::later_algorithms_fail;
  const auto backend = cuda_platform().open(first_gpu());
  const auto matrix = [&] { return Tensor{backend->allocate(size_t{64} * 64 * 2), DType::bf16, 64, 64, 64}; };
  const Matmul product{.a = matrix(), .b = matrix(), .out = matrix()};
  CHECK(backend->tune({&product, 1}, {}).begin()->second == 0);
  CHECK_NOTHROW(backend->run(product));
}

TEST_CASE_FIXTURE(UsualMachine, "evaluation takes no graph") {
  Fixture fixture("llama", {"train.steps=1", "train.micro_batch_tokens=4096", "resources.accelerator=cuda"});
  fixture.platform = cuda_platform();
  fixture.job.device = first_gpu();
  fixture.train();  // The check of the optimizations replays graphs too, and only the first run makes it.
  counts.graph_launches = 0;
  REQUIRE(fixture.train().evals.size() == 2);
  CHECK(counts.graph_launches == 0);
}

TEST_CASE_FIXTURE(UsualMachine, "a closed back end has given all its memory back") {
  cuda_platform().open(first_gpu())->prepare(small_workload());
  CHECK(counts.bytes_peak > 0);
  CHECK(counts.bytes_held == 0);
}

}  // namespace
}  // namespace hone::trainer::testing
