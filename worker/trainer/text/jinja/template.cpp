#include "worker/trainer/text/jinja/template.hpp"

#include "worker/trainer/text/jinja/renderer.hpp"

namespace hone::jinja {

Template::Template(std::string_view source) {
  auto program = std::make_shared<Program>();
  parse_program(source, *program);
  program_ = std::move(program);
}

Rendering Template::render(const Json& variables, const Limits& limits) const {
  Renderer renderer(*program_, limits);
  try {
    return renderer.run(variables);
  } catch (const Fault& fault) {
    throw Error(FailureClass::bad_data, fmt::format("template line {}: {}", renderer.line(), fault.what()),
                "Change the row or the template");
  }
}

bool Template::has_generation_blocks() const { return program_->has_generation_blocks; }

}  // namespace hone::jinja
