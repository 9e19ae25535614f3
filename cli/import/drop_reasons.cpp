#include "cli/import/drop_reasons.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <vector>

#include "cli/import/document.hpp"

namespace hone::importing {
namespace {

struct DropReason {
  std::string_view reason;
  std::vector<const char*> names;  // Shell patterns.
};

// clang-format off
const std::vector<DropReason>& drop_reasons() {
  static const std::vector<DropReason> table{
    {"Results and checkpoints go to the folder that --output names, or to the server.",
     {"output_dir", "overwrite_output_dir", "save_folder", "save_overwrite", "save_filename", "save_only_model",
      "save_safetensors", "hf_checkpointer", "state_dict_type", "hub_model_id", "hub_strategy", "push_to_hub"}},
    {"hone resumes from its own checkpoints unaided, and reads no other tool's.",
     {"resume_from_checkpoint", "auto_resume_from_checkpoints", "autoresume"}},
    {"hone records the loss, rate, speed and memory of every step in metrics.jsonl.",
     {"logging_*", "log_*", "console_log_interval", "progress_bar", "python_log_level", "verbose", "plot_loss",
      "report_to", "loggers", "*_monitor", "runtime_estimator", "wandb_*", "swanlab*", "mlflow_*", "use_tensorboard"}},
    {"hone tokenizes once, into a cache, and has no loader processes.",
     {"*num_workers", "num_proc", "dataset_processes", "dataset_num_proc", "dataloader_*", "pin_memory", "timeout",
      "prefetch_factor", "persistent_workers", "dataset_prepared_path", "overwrite_cache", "remove_unused_columns"}},
    {"hone packs a step's rows with no padding, and no row sees another.",
     {"pad_token", "pad_to_sequence_len", "padding_side", "allow_pad_trimming", "eval_sample_packing", "neat_packing",
      "group_by_length", "attn_uses_sequence_id"}},
    {"hone sizes each pass from the device's memory, which changes only rounding.",
     {"*eval_batch_size", "device_train_microbatch_size", "gradient_checkpointing*", "activation_checkpointing*",
      "disable_gradient_checkpointing"}},
    {"hone chooses its own kernels, and places and shares memory itself.",
     {"attn_impl*", "*flash_att*", "*_attention", "tf32", "torch_compile", "*liger*", "init_device", "*_timeout",
      "expandable_segments", "limit_all_gathers", "ddp_*", "use_cache"}},
    {"hone keeps trained weights, gradients and optimizer state in fp32.", {"mixed_precision", "pure_bf16"}},
    {"hone offloads nothing to the host.", {"*offload*"}},
    {"hone takes the architecture and the tokenizer from the model's own files, and runs no code from them.",
     {"trust_remote_code", "model_type", "tokenizer*", "special_tokens", "?os_token_id", "*fan_in_fan_out",
      "decoder_only_format"}},
    {"hone takes the hub's token from HF_TOKEN.", {"*use_auth_token", "hf_hub_token"}},
    {"hone trains on every row, so an epoch's last step may be smaller.", {"drop_last"}},
    {"hone evaluates on every evaluation row, at the start and the end too.",
     {"eval_loader", "eval_first", "eval_on_start", "eval_subset_num_batches"}},
    {"hone evaluates on held-out rows only, and has no test stage or benchmarks.", {"icl_*", "eval_gauntlet", "test_file"}},
    {"hone stops a run whose loss is not finite, and has no threshold.", {"loss_watchdog_*"}},
    {"hone trains on text only.", {"freezeV", "freeze_vision_tower", "image_*", "video_*"}},
    {"hone uses Hugging Face's hub only.", {"ms_hub_url", "om_hub_url"}},
    {"No key that hone reads refers to it.", {"variables"}},
  };
  return table;
}
// clang-format on

}  // namespace

std::string_view drop_reason(const std::string& path) {
  std::vector<std::string> steps = split_path(path);
  // A key's own name says more than its section's.
  std::ranges::reverse(steps);
  for (const std::string& step : steps) {
    const auto matches = [&](const char* pattern) { return ::fnmatch(pattern, step.c_str(), 0) == 0; };
    for (const DropReason& entry : drop_reasons()) {
      if (std::ranges::any_of(entry.names, matches)) return entry.reason;
    }
  }
  return "hone has no such setting, or this job does not use it. Check that it does not matter to you.";
}

}  // namespace hone::importing
