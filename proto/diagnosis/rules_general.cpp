// Rules for bugs, signals and exit codes, which apply when nothing more exact does.

#include <array>

#include "proto/diagnosis/rules.hpp"

namespace hone::diagnosis {
namespace {

using enum FailureClass;
using enum Role;

// clang-format off
constexpr auto general_table = std::to_array<Rule>({
    {"tensor-bug", software_bug, cause,
     R"(Expected all tensors to be on the same device|shapes cannot be multiplied|must match the size of tensor)"
     R"(|must match the existing size|is invalid for input of size|(?:must have)"
     R"(|expected mat1 and mat2 to have) the same dtype|expected scalar type \w+ but found)"
     R"(|modified by an inplace operation|backward through the graph a second time|CheckpointError)"
     R"(|Cannot copy out of meta tensor|INTERNAL ASSERT FAILED|Cannot re-initialize CUDA in forked)"
     R"(|Sizes of tensors must match|Expected input batch_size|only support fp16 and bf16 data type)",
     "the code combined tensors that do not fit:",
     "correct the code at the last frame, or try another version of that library",
     "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"},
    {"kernel-bug", software_bug, symptom,
     R"(illegal memory access|error: misaligned address|device-side assert triggered)"
     R"(|an illegal instruction was encountered|cudaErrorIllegalAddress|invalid configuration argument)",
     "a GPU kernel went wrong:",
     "run it with CUDA_LAUNCH_BLOCKING=1 to find the kernel; if only one node does it, check that node's GPUs",
     "RuntimeError: CUDA error: an illegal memory access was encountered"},
    {"failed-resume", checkpoint, raised,
     R"(Error\b|Exception\b)",
     "loading the checkpoint failed:",
     "resume from an earlier checkpoint, with the settings and versions that wrote it",
     "  File \"trainer.py\", line 9, in _load_optimizer_and_scheduler\n"
     "KeyError: 'exp_avg'",
     in_resume},
    {"failed-weights", checkpoint, raised,
     R"(^EOFError|^OSError|SafetensorError)",
     "a file of weights could not be read:",
     "resume from an earlier checkpoint, or download the model again",
     "  File \"torch/serialization.py\", line 9, in _legacy_load\n"
     "EOFError: Ran out of input",
     in_weights},
    {"failed-save", storage, raised,
     R"(^OSError|^IOError|SafetensorError)",
     "writing the checkpoint failed:",
     "check the output folder's disk, then resume",
     "  File \"trainer.py\", line 9, in _save_checkpoint\n"
     "OSError: [Errno 95] Operation not supported",
     in_save},
    {"missing-file", bad_config, raised,
     R"(^FileNotFoundError|^NotADirectoryError|^IsADirectoryError)",
     "a path does not exist:",
     "correct it, and check that every node can see it",
     "FileNotFoundError: [Errno 2] No such file or directory: 'data/train.json'"},
    {"failed-rows", bad_data, raised,
     R"(^KeyError|^ValueError|^TypeError|^IndexError|JSONDecodeError|UnicodeDecodeError|UndefinedError)"
     R"(|'NoneType' object)",
     "a row could not be read or prepared:",
     "correct or remove that row, and check the columns' names",
     "  File \"train.py\", line 9, in preprocess\n"
     "KeyError: 'output'",
     in_data},
    {"failed-settings", bad_config, raised,
     R"(^ValueError|^AssertionError|ValidationError|NotImplementedError)",
     "a setting was refused:",
     "correct it, and start again",
     "  File \"training_args.py\", line 9, in __post_init__\n"
     "ValueError: evaluation needs an eval_dataset",
     in_settings},
    {"changed-interface", environment, raised,
     R"(got an unexpected keyword argument|^TypeError: '(?:dict|bool|property)' object is not callable|(?:Cache)"
     R"(|AdamW|Arguments|Config|Accelerator|State|Tokenizer|TokenizerFast)' object has no attribute)",
     "the code uses a library in a way that the installed version does not offer:",
     "install the versions that the code was written for, or update that call",
     "TypeError: SFTTrainer.__init__() got an unexpected keyword argument 'tokenizer'"},
    {"python-bug", software_bug, raised,
     R"(^AttributeError|^TypeError|^NameError|^UnboundLocalError|^ZeroDivisionError|^SyntaxError|^IndentationError)"
     R"(|^RecursionError|^KeyError|^IndexError|^NotImplementedError|PicklingError)",
     "the code has a bug:",
     "correct the code at the last frame, or try another version of that library",
     "AttributeError: 'NoneType' object has no attribute 'shape'"},
    {"killed", host_oom, symptom,
     R"(^Killed\s*$|: line \d+: +\d+ Killed\b|task[s ][\d ,-]+: Killed|exit(?:ed with)? ?code ?[:=]? (?:-9|137)\b)"
     R"(|return code = -9\b|\(SIGKILL\) received|(?:with|by) (?:signal |<Signals\.)?SIGKILL)"
     R"(|killed by signal: Killed|on signal 9 \(Killed\))",
     "a process was killed outright with no word from the scheduler, which is how the kernel ends one when memory "
     "runs out",
     "confirm it with dmesg; then ask for more memory, or use fewer data-loader workers",
     "[E api.py:869] failed (exitcode: -9) local_rank: 0 (pid: 77) of binary: python",
     alone},
    {"bus-error", environment, symptom,
     R"(Bus error(?: +\(core dumped\)|\s*$|\. )|\(SIGBUS\) received|exit ?code ?: -7\b)",
     "a process lost memory that it had mapped, as happens when /dev/shm is full",
     "give the container more with --shm-size, and check that no mapped file was replaced",
     "Bus error (core dumped)",
     alone},
    {"segfault", crash, symptom,
     R"(Segmentation fault|\(SIGSEGV\) received|(?:with|by) (?:signal |<Signals\.)?SIGSEGV)"
     R"(|exit(?:ed with)? ?code ?[:=]? (?:-11|139)\b|return code = -11\b|double free or corruption)"
     R"(|free\(\): invalid)",
     "a process crashed in native code",
     "resume; if it repeats, run it with PYTHONFAULTHANDLER=1 to see where",
     "Segmentation fault (core dumped)",
     alone},
    {"worker-died", unknown, echo,
     R"(DataLoader worker \(pid.{0,60}exited unexpectedly|subprocesses has abruptly died|BrokenProcessPool)"
     R"(|ActorDiedError)",
     "a helper process died without a word:",
     "run it with no helpers (num_workers=0) to see the error",
     "RuntimeError: DataLoader worker (pid(s) 77) exited unexpectedly"},
    {"exit-status", unknown, ending,
     R"(failed \(exitcode: |ChildFailedError|: Exited with exit code [1-9]|exits with return code = -?[1-9])"
     R"(|CalledProcessError|ProcessExitedException|ProcessRaisedException|Aborted +\(core dumped\))"
     R"(|terminate called |returned\s+a non-zero exit code|Job step aborted)",
     "the run failed, and this log does not show why",
     "read the log of the rank that failed first",
     "srun: error: node1: task 0: Exited with exit code 1",
     alone},
    // For an uncaught exception that no other rule matches.
    {"unknown-exception", unknown, raised,
     "",
     "the run ended with an error that no rule knows:",
     "read the traceback above that line",
     "RuntimeError: the flux is low"},
});
// clang-format on

}  // namespace

std::span<const Rule> general_rules() { return general_table; }

}  // namespace hone::diagnosis
