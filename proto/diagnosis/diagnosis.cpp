#include "proto/diagnosis/diagnosis.hpp"

namespace hone {

void to_json(Json& json, const Diagnosis& diagnosis) {
  Json evidence = Json::array();
  for (const Evidence& item : diagnosis.evidence) evidence.push_back({{"line", item.line}, {"text", item.text}});
  json = {{"class", diagnosis.failed() ? to_string(*diagnosis.failure_class) : "none"},
          {"failed", diagnosis.failed()},
          {"retry_helps", diagnosis.retry_helps},
          {"first_rank", diagnosis.first_rank},
          {"cause", diagnosis.cause},
          {"evidence", evidence},
          {"fix", diagnosis.fix},
          {"rule", diagnosis.rule}};
}

}  // namespace hone
