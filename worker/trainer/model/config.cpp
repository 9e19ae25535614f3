#include "worker/trainer/model/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/hash.hpp"
#include "common/words.hpp"
#include "worker/trainer/model/config_reader.hpp"
#include "worker/trainer/model/rotary.hpp"

namespace hone::trainer {
namespace {

constexpr int64_t layers_max = 1024;
constexpr int64_t head_size_max = 256;

const Family& find_family(const ConfigReader& config) {
  const std::string type = config.text("model_type");
  const auto found = std::ranges::find(families(), type, &Family::model_type);
  if (found != families().end()) return *found;
  std::vector<std::string_view> known;
  for (const Family& family : families()) known.push_back(family.model_type);
  throw Error(FailureClass::bad_config, fmt::format("the model_type {} is not supported", excerpt(type)),
              fmt::format("use a model of one of these types: {}", fmt::join(known, ", ")));
}

ActivationKind find_activation(const std::string& name) {
  using enum ActivationKind;
  static const std::map<std::string, ActivationKind> kinds{
      {"silu", silu},           {"swish", silu},    {"gelu_new", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh},
      {"gelu_fast", gelu_tanh}, {"gelu", gelu_erf}, {"relu", relu}};
  if (const auto found = kinds.find(name); found != kinds.end()) return found->second;
  throw Error(FailureClass::bad_config, fmt::format("the activation {} is not supported", excerpt(name)),
              "use a model with SiLU, GELU or ReLU");
}

int64_t layer_window(const ConfigReader& config, WindowRule rule, int64_t layer) {
  if (rule == WindowRule::none) return 0;
  if (rule == WindowRule::upper_layers) {
    if (!config.flag("use_sliding_window", false)) return 0;
    const Json* types = config.find("layer_types");
    const bool listed = types != nullptr && types->is_array() && layer < std::ssize(*types);
    if (listed ? types->at(layer) != "sliding_attention" : layer < config.count("max_window_layers", {}, 0)) return 0;
  }
  return config.count("sliding_window", 0);
}

std::vector<AttentionShape> read_attention(const ConfigReader& config, const Family& family, int64_t hidden) {
  AttentionShape shape{.heads = config.count(family.keys->heads)};
  shape.kv_heads = config.count("num_key_value_heads", shape.heads);
  shape.head_size = config.count("head_dim", hidden / shape.heads);
  const int64_t layers = config.count(family.keys->layers);
  if (shape.heads % shape.kv_heads != 0 || shape.head_size < 1 || shape.head_size > head_size_max ||
      shape.heads > hidden || layers > layers_max) {
    throw Error(FailureClass::bad_config,
                fmt::format("{} of {} heads of size {} over {} key heads make no model that hone runs",
                            counted(layers, "layer"), shape.heads, shape.head_size, shape.kv_heads),
                fmt::format("check them: heads must divide evenly among key heads, and the limits are {} layers and "
                            "a head size of {}",
                            layers_max, head_size_max));
  }
  std::vector<AttentionShape> shapes;
  for (int64_t layer = 0; layer < layers; ++layer) {
    shape.window = layer_window(config, family.window, layer);
    shape.scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<float>(shape.head_size)) : 1;
    if (config.flag("scale_attn_by_inverse_layer_idx", false)) shape.scale /= static_cast<float>(layer + 1);
    shapes.push_back(shape);
  }
  return shapes;
}

ModelConfig parse_config(const Json& given) {
  const Family& family = find_family(ConfigReader(given));
  Json complete = Json::parse(family.defaults);
  complete.update(given);
  const ConfigReader config(complete);
  if (config.find("quantization_config") != nullptr) {
    throw Error(FailureClass::bad_config, "the model's weights are quantised", "use its unquantised original");
  }

  ModelConfig model{.family = &family,
                    .vocabulary = config.count("vocab_size"),
                    .context = config.count(family.keys->context, {}, 2),
                    .hidden = config.count(family.keys->hidden),
                    .epsilon = static_cast<float>(config.positive(family.keys->epsilon)),
                    .activation = find_activation(config.text(family.keys->activation)),
                    .tied_head = config.flag("tie_word_embeddings", false)};
  model.mlp = config.count(family.keys->mlp, family.gated_mlp ? std::nullopt : std::optional(4 * model.hidden));
  model.attention = read_attention(config, family, model.hidden);
  for (const Projection projection : projections) {
    const BiasRule& rule = family.biases[projection];
    model.biased[projection] = rule.always || (rule.flag != nullptr && config.flag(rule.flag, false));
  }
  if (family.names->positions.empty()) model.rotary_frequencies = rotary_frequencies(config, model.head_size());
  return model;
}

}  // namespace

int64_t ModelConfig::inputs(Projection projection) const {
  return PerProjection<int64_t>{hidden, query_width(), hidden, mlp}[projection];
}

int64_t ModelConfig::outputs(Projection projection) const {
  const int64_t mlp_inputs = family->gated_mlp ? 2 * mlp : mlp;
  return PerProjection<int64_t>{query_width() + 2 * key_width(), hidden, mlp_inputs, hidden}[projection];
}

int64_t ModelConfig::projection_weights() const {
  int64_t count = 0;
  for (const Projection projection : projections) count += layers() * inputs(projection) * outputs(projection);
  return count;
}

std::string ModelConfig::layer_name(int64_t layer, std::string_view part) const {
  return fmt::format("{}{}{}.{}", family->names->root, family->names->layers, layer, part);
}

std::vector<Module> ModelConfig::modules(int64_t layer, Projection projection) const {
  const std::vector<std::string_view>& names = family->names->modules[projection];
  std::vector<Module> found;
  int64_t first = 0;
  for (const std::string_view name : names) {
    int64_t width = outputs(projection) / std::ssize(names);
    if (projection == qkv && names.size() > 1) width = first == 0 ? query_width() : key_width();
    found.push_back({layer_name(layer, name), first, width});
    first += width;
  }
  return found;
}

std::string ModelConfig::fingerprint() const {
  std::string text = fmt::format("{} {} {} {} {} {} {} {}", family->model_type, vocabulary, hidden, mlp, epsilon,
                                 static_cast<int>(activation), tied_head, fmt::join(biased, " "));
  for (const AttentionShape& shape : attention) {
    text += fmt::format(" {} {} {} {} {}", shape.heads, shape.kv_heads, shape.head_size, shape.window, shape.scale);
  }
  // Rounded, since the last bit of a power may differ between C libraries.
  return sha256(fmt::format("{} {:.2e}", text, fmt::join(rotary_frequencies, " ")));
}

ModelConfig read_model_config(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) {
    const bool is_adapter = fs::exists(folder / "adapter_config.json");
    throw Error(FailureClass::bad_config, fmt::format("model: {} holds no config.json", folder.string()),
                is_adapter ? "this is an adapter: give its base as model, and this folder as adapter.init_from"
                           : "name a Hugging Face model folder or a hub id");
  }
  const Json given = read_json_file(path);
  try {
    return parse_config(given);
  } catch (const Error& error) {
    throw error.at(path.string());
  }
}

}  // namespace hone::trainer
