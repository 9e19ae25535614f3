#include "worker/trainer/adapters/parameter_files.hpp"

#include <fmt/format.h>

namespace hone::trainer {

std::vector<NamedValues> name_values(std::span<const Parameter> parameters, std::span<const float> values,
                                     std::string_view suffix) {
  std::vector<NamedValues> named;
  for (const Parameter& parameter : parameters) {
    named.push_back({parameter.name + std::string(suffix), {parameter.rows, parameter.cols}, parameter.in(values)});
  }
  return named;
}

std::vector<float> gather_values(std::span<const Parameter> parameters, const StoredTensors& stored,
                                 std::string_view suffix) {
  std::vector<float> values(total_size(parameters));
  for (const Parameter& parameter : parameters) {
    const auto found = stored.find(parameter.name + std::string(suffix));
    if (found == stored.end()) {
      throw Error(FailureClass::bad_config, fmt::format("the adapter lacks {}{}", parameter.name, suffix),
                  "set model and adapter.targets to what it was made with");
    }
    found->second.expect({parameter.rows, parameter.cols}, "the job");
    found->second.read(0, parameter.size(), DType::f32, &values[parameter.offset]);
  }
  return values;
}

}  // namespace hone::trainer
