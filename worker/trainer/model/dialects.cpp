#include "worker/trainer/model/dialects.hpp"

#include <fmt/format.h>

#include <cmath>

#include "worker/trainer/backend/tensor.hpp"
#include "worker/trainer/model/config_reader.hpp"

namespace hone::trainer {
namespace {

// For keys that switch on something that the transformer does not have. Null stands for a key that must be unset.
void require_usual(const ConfigReader& config, std::string_view usual_values) {
  const Json usual = Json::parse(usual_values);
  for (const auto& [key, value] : usual.items()) {
    const Json* given = config.find(key.c_str());
    if (given == nullptr || *given == value) continue;
    throw Error(FailureClass::bad_config,
                fmt::format("{} is {}, which hone does not support", key, dump_json(*given).substr(0, 80)),
                fmt::format("use a model in which it is {}", dump_json(value)));
  }
}

ConfigReader nested(const ConfigReader& config, const char* key) {
  const Json* found = config.find(key);
  return ConfigReader(found == nullptr ? Json::object() : *found);
}

}  // namespace

std::string family_name(const Json& config) {
  const ConfigReader given(config);
  // The small BERTs of 2019 were published before configs named their type.
  const bool is_old_bert = given.find("model_type") == nullptr && given.find("type_vocab_size") != nullptr;
  const std::string type = is_old_bert ? "bert" : given.text("model_type");
  return type == "bert" && given.find("alibi_starting_size") != nullptr ? "mosaic_bert" : type;
}

void translate_gemma3(Json& config) {
  const ConfigReader given(config);
  require_usual(given, R"({"attn_logit_softcapping": null, "final_logit_softcapping": null,
                           "use_bidirectional_attention": false})");
  config["softmax_scale"] = 1 / std::sqrt(given.positive("query_pre_attn_scalar"));
  config["window_rope"] = {{"rope_theta", given.positive("rope_local_base_freq")}};
  const ConfigReader by_type = nested(given, "rope_parameters");
  if (const Json* rope = by_type.find("sliding_attention")) config["window_rope"]["rope_parameters"] = *rope;
  if (const Json* rope = by_type.find("full_attention")) config["rope_parameters"] = *rope;
}

void translate_neox(Json& config) {
  const ConfigReader given(config);
  config["partial_rotary_factor"] = given.positive("rotary_pct", given.positive("partial_rotary_factor", 0.25));
  config["rope_theta"] = given.positive("rotary_emb_base", given.positive("rope_theta", 1e4));
}

void translate_phi(Json& config) { require_usual(ConfigReader(config), R"({"qk_layernorm": false})"); }

void translate_mpt(Json& config) {
  const ConfigReader given(config);
  const ConfigReader attention = nested(given, "attn_config");
  require_usual(given, R"({"logit_scale": null})");
  require_usual(attention,
                R"({"alibi": true, "qk_ln": false, "prefix_lm": false, "attn_type": "multihead_attention"})");
  require_usual(nested(given, "ffn_config"), R"({"ffn_type": "mptmlp"})");
  for (const char* key : {"alibi_bias_max", "clip_qkv", "softmax_scale"}) {
    if (const Json* value = attention.find(key)) config[key] = *value;
  }
  config["add_bias_linear"] = !given.flag("no_bias", true);
  const double width =
      std::min(given.positive("expansion_ratio", 4) * static_cast<double>(given.count("d_model")), 1e12);
  if (given.find("ffn_hidden_size") == nullptr) config["ffn_hidden_size"] = static_cast<int64_t>(width);
}

void translate_chatglm(Json& config) {
  const ConfigReader given(config);
  require_usual(given, R"({"rmsnorm": true, "post_layer_norm": true, "apply_residual_connection_post_layernorm": false,
                           "pre_seq_len": null, "position_encoding_2d": null, "vision_config": null})");
  config["vocab_size"] = given.count("padded_vocab_size");
  config["head_dim"] = given.count("kv_channels", 128);
  if (given.flag("multi_query_attention", false))
    config["num_key_value_heads"] = given.count("multi_query_group_num", 1);
  config["attention_bias"] = given.flag("add_qkv_bias", false) || given.flag("add_bias_linear", false);
  config["rope_theta"] = 1e4 * given.positive("rope_ratio", 1);
}

void translate_bert(Json& config) {
  require_usual(ConfigReader(config), R"({"position_embedding_type": "absolute", "is_decoder": false})");
}

void translate_mosaic_bert(Json& config) {
  config["vocab_size"] = round_up(ConfigReader(config).count("vocab_size"), 8);
  config["hidden_act"] = "gelu";  // Its code does not read the key.
}

}  // namespace hone::trainer
