#include "tests/worker/trainer/backend/cuda/training/aligned_job.hpp"

#include <cmath>
#include <random>

#include "tests/worker/trainer/backend/cuda/operations/comparison.hpp"
#include "worker/trainer/backend/cuda/cuda.hpp"

namespace hone::trainer::testing {

AlignedJob::AlignedJob(int64_t head_size, std::initializer_list<std::string_view> overrides)
    : Fixture("llama-v4",
              {"adapter.targets=all-linear", "resources.accelerator=cuda", "precision=bf16", "adapter.rank=16",
               "adapter.alpha=32", "adapter.init_from=null", "train.steps=3", "train.batch_size=2"}) {
  Json config = read_json_file(*this / "base/config.json");
  // In the fixture, the stream and the queries are 24 wide, the keys 12 and the MLP 35.
  const std::map<int64_t, int64_t> widths{{24, 2 * head_size}, {12, head_size}, {35, 4 * head_size}};
  config.update({{"hidden_size", 2 * head_size},
                 {"intermediate_size", 4 * head_size},
                 {"head_dim", head_size},
                 {"num_attention_heads", 2},
                 {"num_key_value_heads", 1}});
  write_file_atomically(*this / "base/config.json", dump_json(config));

  std::mt19937 random(1);
  change_base([&](BaseWeights& weights) {
    for (auto& [name, weight] : weights) {
      for (int64_t& size : weight.shape) size = widths.contains(size) ? widths.at(size) : size;
      const bool is_vector = weight.shape.size() == 1;
      std::normal_distribution<float> draw(name.ends_with("norm.weight") ? 1 : 0,
                                           1 / std::sqrt(static_cast<float>(weight.shape.back())));
      weight.values.resize(weight.shape.front() * (is_vector ? 1 : weight.shape.back()));
      for (float& value : weight.values) value = draw(random);
    }
  });
  std::string rows;
  for (const int length : {27, 16, 9, 30, 21, 12}) {
    std::vector<uint32_t> ids(length);
    for (uint32_t& id : ids) id = random() % config["vocab_size"].get<uint32_t>();
    rows += dump_json({{"input_ids", ids}}) + "\n";
  }
  write_file_atomically(*this / "rows.jsonl", rows);
  job.init_adapter_folder.reset();
  job.eval_files.clear();
  job.device = first_gpu();
  platform = cuda_platform();
  for (const std::string_view assignment : overrides) set(assignment);
}

bool uses(const Outcome& outcome, std::string_view optimization) {
  return std::ranges::count(outcome.started.plan.at("optimizations"), Json(optimization)) > 0;
}

}  // namespace hone::trainer::testing
