// For an admin: named tokens, and what was done with them.

#include <spdlog/spdlog.h>

#include "cli/console.hpp"
#include "cli/tables.hpp"

namespace hone::cli {

int token_create_command(const Options& options) {
  const Json token = connect(options).post("/v1/tokens", {{"name", options.name}, {"role", options.role}});
  options.json ? print_json(token) : print_line(text_of(token, "token"));
  spdlog::info("{} sets HONE_TOKEN to this; it is not shown again", options.name);
  return exit_done;
}

int token_list_command(const Options& options) {
  return print_list(options, "/v1/tokens", {"NAME", "ROLE", "CREATED", "BY"}, [](const Json& token) -> Row {
    return {text_of(token, "name"), text_of(token, "role"),
            token.at("created_at").is_null() ? "-" : age_of(token, "created_at"), text_of(token, "created_by")};
  });
}

int token_revoke_command(const Options& options) {
  const http::ApiClient server = connect(options);
  return for_each_id(options.ids, [&](const std::string& name) {
    http::ApiClient::call(server.request("DELETE", item_path("tokens", name)));
    return "revoked";
  });
}

int actions_command(const Options& options) {
  std::string path = "/v1/actions?order=desc";
  if (!options.name.empty()) path += "&actor=" + http::escape(options.name);
  if (!options.subject.empty()) path += "&subject=" + http::escape(options.subject);
  return print_list(options, path, {"WHEN", "WHO", "ACTION", "SUBJECT"}, [](const Json& action) -> Row {
    return {age_of(action, "created_at"), text_of(action, "actor"), text_of(action, "action"),
            text_of(action, "subject")};
  });
}

}  // namespace hone::cli
