#include "worker/trainer/data/prompt_template.hpp"

namespace hone::trainer {

PromptTemplate::PromptTemplate(const std::optional<std::string>& source) {
  if (!source) return;
  try {
    template_.emplace(*source);
  } catch (const Error& error) {
    throw error.at("data.prompt_template");
  }
  try {
    constant_prompt_ = template_->render(Json::object()).text;
  } catch (const Error&) {
    constant_prompt_.reset();  // It needs a column, which is all that this was to find out.
  }
}

std::optional<std::string> PromptTemplate::write(const Json& row, Notices& notices) const {
  if (!template_) return std::nullopt;
  Json variables = row;
  for (Json& value : variables) {
    if (value.is_null()) value = "";  // Jinja would write "None".
  }
  if (!variables.contains("row")) variables["row"] = Json(variables);
  try {
    std::string prompt = template_->render(variables).text;
    notices.add(Notice::constant_prompt, prompt == constant_prompt_);
    return prompt;
  } catch (const Error& error) {
    throw error.at("data.prompt_template");
  }
}

}  // namespace hone::trainer
