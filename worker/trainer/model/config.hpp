#pragma once

#include <string>
#include <vector>

#include "common/files.hpp"
#include "worker/trainer/backend/ops.hpp"
#include "worker/trainer/model/family.hpp"

namespace hone::trainer {

// A published linear module, which is a range of a projection's outputs.
struct Module {
  std::string name;  // In full: model.layers.0.self_attn.q_proj
  int64_t first_output = 0;
  int64_t outputs = 0;
};

// One model: its family's traits, and the sizes from its config.json.
struct ModelConfig {
  const Family* family = nullptr;
  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t hidden = 0;
  int64_t mlp = 0;
  float epsilon = 0;
  ActivationKind activation = ActivationKind::silu;
  bool tied_head = false;
  PerProjection<bool> biased{};
  std::vector<AttentionShape> attention;  // One a layer; they differ only in window and scale.
  std::vector<float> rotary_frequencies;  // Empty for learned positions.

  int64_t layers() const { return std::ssize(attention); }
  int64_t heads() const { return attention.front().heads; }
  int64_t head_size() const { return attention.front().head_size; }
  int64_t query_width() const { return heads() * head_size(); }
  int64_t key_width() const { return attention.front().kv_heads * head_size(); }
  int64_t inputs(Projection projection) const;
  int64_t outputs(Projection projection) const;
  int64_t projection_weights() const;  // Of all layers.

  std::string layer_name(int64_t layer, std::string_view part) const;
  std::vector<Module> modules(int64_t layer, Projection projection) const;

  // A hash of everything above, whichever form config.json gave it in.
  std::string fingerprint() const;
};

// Throws Error(bad_config), naming the file and the key, or the model type that is not supported.
ModelConfig read_model_config(const fs::path& folder);

}  // namespace hone::trainer
