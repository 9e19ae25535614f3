// What a real trainer cannot be made to do on cue. tests/e2e covers the usual course.

#include "worker/agent/output_folder.hpp"

#include "proto/messages/manifest.hpp"
#include "tests/support/support.hpp"

namespace hone::agent {
namespace {

piped::Saved write_checkpoint(const OutputFolder& attempt, int64_t step, int format = checkpoint_format) {
  const fs::path folder = fs::path(attempt.request({}).attempt_folder) / std::to_string(step);
  make_folders(folder);
  write_file_atomically(folder / "weights", "of step " + std::to_string(step));
  const Manifest manifest{.format = format, .step = step, .files = digest_folder(folder)};
  write_file_atomically(folder / manifest_name, dump_json(manifest));
  return {.step = step, .folder = folder};
}

struct FirstAttempt {
  FirstAttempt() {
    first.on_message(piped::Started{});
    first.on_message(write_checkpoint(first, 1));
    first.settle();
  }

  testing::TempFolder root;
  OutputFolder first{root.path(), {}, 1};
};

TEST_CASE_FIXTURE(FirstAttempt, "a checkpoint that does not verify is not committed, and the last good one stays") {
  const piped::Saved saved = write_checkpoint(first, 2);
  write_file_atomically(fs::path(saved.folder) / "weights", "of step 7");
  first.on_message(saved);
  testing::check_error([&] { first.settle(); }, FailureClass::checkpoint, {"weights", "hash"});
  CHECK(fs::exists(root / "checkpoints/step-1"));
  CHECK_FALSE(fs::exists(root / "checkpoints/step-2"));
}

TEST_CASE_FIXTURE(FirstAttempt,
                  "a checkpoint stays while a later attempt loads it, and then the earlier one is fenced") {
  OutputFolder second(root.path(), {}, 1);
  first.on_message(write_checkpoint(first, 2));
  first.settle();
  CHECK(second.request({}).resume_from == (root / "checkpoints/step-1").string());
  CHECK(fs::exists(root / "checkpoints/step-1"));

  second.on_message(piped::Started{.step = 1});
  CHECK(fs::exists(root / "set-aside/attempt-2/step-2"));
  const piped::Saved late = write_checkpoint(first, 3);
  testing::check_error([&] { first.on_message(late); }, FailureClass::environment, {"taken over"});
  testing::check_error([&] { first.publish({.adapter_folder = late.folder}); }, FailureClass::environment, {});
  CHECK_FALSE(fs::exists(root / "adapter"));
}

TEST_CASE_FIXTURE(FirstAttempt, "a trace replaces the one before, unless its attempt is fenced, and never ends a run") {
  const auto hand_in = [](OutputFolder& attempt, std::string_view text) {
    const fs::path folder = attempt.request({}).attempt_folder;
    make_folders(folder);
    write_file_atomically(folder / "trace.json", text);
    attempt.on_message(piped::Traced{folder / "trace.json"});
  };
  hand_in(first, "first");
  OutputFolder second(root.path(), {}, 1);
  second.on_message(piped::Started{.step = 1});
  hand_in(second, "second");
  testing::check_error([&] { hand_in(first, "late"); }, FailureClass::environment, {"taken over"});
  second.on_message(piped::Traced{root / "absent"});
  CHECK(read_file(root / "trace.json") == "second");
}

TEST_CASE_FIXTURE(FirstAttempt, "a later release's checkpoint is refused, not taken for damaged") {
  fs::rename(write_checkpoint(first, 2, checkpoint_format + 1).folder, root / "checkpoints/step-2");
  testing::check_error([&] { OutputFolder(root.path(), {}, 1); }, FailureClass::bad_config, {"later release"});
  CHECK_FALSE(fs::exists(root / "attempts/2"));
}

TEST_CASE("metrics resume from a file that was cut at any byte") {
  const testing::TempFolder folder;
  const auto write_run = [&](std::optional<int64_t> resumed_step) {
    MetricsFile metrics(folder / "metrics", resumed_step);
    for (int64_t step = resumed_step.value_or(0); step <= 3; ++step) {
      metrics.add(StepMetrics{.step = step});
      metrics.add(EvalMetrics{.step = step});
    }
    return read_file(folder / "metrics");
  };
  const std::string whole = write_run(std::nullopt);
  REQUIRE(std::ranges::count(whole, '\n') == 7);
  for (size_t length = whole.find(R"({"step":2)"); length <= whole.size(); length += 7) {
    folder.write("metrics", whole.substr(0, length));
    CHECK(write_run(1) == whole);
  }
}

TEST_CASE("metrics name an adapter and scores only where there are any, and hold each adapter's steps once") {
  const testing::TempFolder folder;
  MetricsFile(folder / "plain", std::nullopt).add(EvalMetrics{3, 1.5});
  CHECK(read_file(folder / "plain") == "{\"step\":3,\"eval_loss\":1.5}\n");
  CHECK(!Json(StepMetrics{}).contains("adapter"));

  const auto write_run = [&](std::optional<int64_t> resumed_step) {
    MetricsFile metrics(folder / "metrics", resumed_step);
    for (int64_t step = resumed_step.value_or(0); step <= 4; ++step) {
      for (const std::string name : {"long", "short"}) {
        if (name == "short" && step > 2) continue;
        metrics.add(StepMetrics{.step = step, .adapter = name});
        metrics.add(EvalMetrics{step, 1, name, {{"f1", 0.5}}});
      }
    }
    return read_file(folder / "metrics");
  };
  const std::string whole = write_run(std::nullopt);
  CHECK(whole.starts_with(R"({"step":0,"eval_loss":1.0,"adapter":"long","f1":0.5})"));
  CHECK(std::ranges::count(whole, '\n') == 9 + 5);
  for (int64_t step = 0; step <= 4; ++step) CHECK(write_run(step) == whole);
}

TEST_CASE("samples are kept once each, and those after a resumed step go") {
  const testing::TempFolder folder;
  const auto outputs = [&](std::optional<int64_t> resumed_step) {
    std::string text;
    const SamplesFile file(folder / "samples", resumed_step);
    for (const GeneratedSample& sample : file.samples()) text += sample.output;
    return text;
  };
  SamplesFile file(folder / "samples", std::nullopt);
  file.add(std::vector<GeneratedSample>{{.step = 0, .output = "a"}, {.step = 0, .row = 1, .output = "b"}});
  file.add(std::vector<GeneratedSample>{{.step = 5, .output = "old"}, {.step = 5, .output = "c"}});
  CHECK(outputs(5) == "abc");
  CHECK(outputs(4) == "ab");
  CHECK(outputs(std::nullopt).empty());
  CHECK_FALSE(fs::exists(folder / "samples"));

  folder.write("samples", "{\"text\": \"somebody's rows\"}\n");
  CHECK(outputs(std::nullopt).empty());
  CHECK(fs::exists(folder / "samples"));
}

TEST_CASE_FIXTURE(FirstAttempt, "a result takes its kind's name, and replaces nothing but an earlier result") {
  const auto publish = [&](const std::string& name, const std::string& file) {
    root.write("made/" + file, "{}");
    return first.publish({.adapter_folder = root / "made", .name = name});
  };
  publish("adapters", "a/adapter_config.json");
  CHECK(publish("adapters", "b/adapter_config.json") == root / "adapters");
  CHECK(digest_folder(root / "adapters").at(0).name == "b/adapter_config.json");
  CHECK(publish("model", "config.json") == root / "model");
  testing::check_error([&] { publish("../up", "x"); }, FailureClass::software_bug, {"../up"});
  root.write("adapters/notes.txt", "mine");
  testing::check_error([&] { publish("adapters", "c/adapter_config.json"); }, FailureClass::bad_config,
                       {"would replace"});

  const JobSpec full = parse_spec(
      {{"model", (root / "model").string()}, {"data", {{"train", "rows"}}}, {"adapter", {{"type", "full"}}}});
  testing::check_error([&] { result_path(root.path(), full); }, FailureClass::bad_config,
                       {"model: the result would replace"});
  root.write("project/model/config.json", "{}");
  testing::check_error([&] { result_path(root / "project", full); }, FailureClass::bad_config,
                       {"not an earlier run's"});
}

}  // namespace
}  // namespace hone::agent
