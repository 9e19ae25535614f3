#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

namespace hone::trainer {

// A layer's four products. Published modules that read the same input are fused into one, their rows in order.
enum Projection : size_t { qkv, attention_out, mlp_in, mlp_out };
inline constexpr std::array projections{qkv, attention_out, mlp_in, mlp_out};
template <class T>
using PerProjection = std::array<T, projections.size()>;

// Where config.json keeps the sizes.
struct ConfigKeys {
  const char* hidden;
  const char* layers;
  const char* heads;
  const char* mlp;
  const char* context;
  const char* epsilon;
  const char* activation;
};

// Tensor names, without ".weight" or ".bias". All but the head follow `root`.
struct TensorNames {
  std::string_view root;
  std::string_view embedding;
  std::string_view positions;  // Empty for a family with rotary positions.
  std::string_view final_norm;
  std::string_view head;
  std::string_view layers;  // Followed by the layer's number, then one of the names below.
  std::string_view attention_norm;
  std::string_view mlp_norm;
  std::string_view query_norm;
  std::string_view key_norm;
  PerProjection<std::vector<std::string_view>> modules;
};

// Whether a projection adds a bias: always, never, or when config.json's flag says so.
struct BiasRule {
  bool always = false;
  const char* flag = nullptr;
};

enum class WindowRule {
  none,
  every_layer,   // sliding_window, unless it is null.
  upper_layers,  // If use_sliding_window: as layer_types says, or from layer max_window_layers on.
};

// Only what sets a family apart. The transformer tests these traits, never a family's name.
struct Family {
  std::string_view model_type;
  const ConfigKeys* keys = nullptr;
  const TensorNames* names = nullptr;
  std::string_view defaults;  // JSON: what transformers assumes for keys that a config.json leaves out.
  PerProjection<BiasRule> biases{};
  WindowRule window = WindowRule::none;
  bool layer_norm = false;  // LayerNorm with a bias, instead of RMSNorm.
  bool gated_mlp = true;
  bool qk_norm = false;     // Each query and key head is normalised before it is turned.
  bool transposed = false;  // A layer's weights are stored [inputs, outputs].
};

std::span<const Family> families();

}  // namespace hone::trainer
