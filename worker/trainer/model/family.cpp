#include "worker/trainer/model/family.hpp"

namespace hone::trainer {
namespace {

constexpr ConfigKeys llama_keys{.hidden = "hidden_size",
                                .layers = "num_hidden_layers",
                                .heads = "num_attention_heads",
                                .mlp = "intermediate_size",
                                .context = "max_position_embeddings",
                                .epsilon = "rms_norm_eps",
                                .activation = "hidden_act"};

constexpr ConfigKeys gpt2_keys{.hidden = "n_embd",
                               .layers = "n_layer",
                               .heads = "n_head",
                               .mlp = "n_inner",
                               .context = "n_positions",
                               .epsilon = "layer_norm_epsilon",
                               .activation = "activation_function"};

const TensorNames llama_names{.root = "model.",
                              .embedding = "embed_tokens",
                              .final_norm = "norm",
                              .head = "lm_head",
                              .layers = "layers.",
                              .attention_norm = "input_layernorm",
                              .mlp_norm = "post_attention_layernorm",
                              .query_norm = "self_attn.q_norm",
                              .key_norm = "self_attn.k_norm",
                              .modules = {{{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                                           {"self_attn.o_proj"},
                                           {std::string_view("mlp.gate_proj"), "mlp.up_proj"},
                                           {"mlp.down_proj"}}}};

const TensorNames gpt2_names{.root = "transformer.",
                             .embedding = "wte",
                             .positions = "wpe",
                             .final_norm = "ln_f",
                             .head = "lm_head",
                             .layers = "h.",
                             .attention_norm = "ln_1",
                             .mlp_norm = "ln_2",
                             .modules = {{{"attn.c_attn"}, {"attn.c_proj"}, {"mlp.c_fc"}, {"mlp.c_proj"}}}};

constexpr BiasRule always{.always = true};
constexpr BiasRule attention_flag{.flag = "attention_bias"};
constexpr BiasRule mlp_flag{.flag = "mlp_bias"};

constexpr std::array family_table{
    Family{.model_type = "llama",
           .keys = &llama_keys,
           .names = &llama_names,
           .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "hidden_act": "silu"})",
           .biases = {attention_flag, attention_flag, mlp_flag, mlp_flag}},
    Family{.model_type = "mistral",
           .keys = &llama_keys,
           .names = &llama_names,
           .defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "hidden_act": "silu",
                           "num_key_value_heads": 8, "sliding_window": 4096})",
           .window = WindowRule::every_layer},
    Family{.model_type = "qwen2",
           .keys = &llama_keys,
           .names = &llama_names,
           .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "hidden_act": "silu",
                           "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28})",
           .biases = {always},
           .window = WindowRule::upper_layers},
    Family{.model_type = "qwen3",
           .keys = &llama_keys,
           .names = &llama_names,
           .defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "hidden_act": "silu",
                           "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28,
                           "head_dim": 128})",
           .biases = {attention_flag, attention_flag},
           .window = WindowRule::upper_layers,
           .qk_norm = true},
    Family{.model_type = "gpt2",
           .keys = &gpt2_keys,
           .names = &gpt2_names,
           .defaults = R"({"n_positions": 1024, "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new",
                           "tie_word_embeddings": true})",
           .biases = {always, always, always, always},
           .layer_norm = true,
           .gated_mlp = false,
           .transposed = true},
};

}  // namespace

std::span<const Family> families() { return family_table; }

}  // namespace hone::trainer
