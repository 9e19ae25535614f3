// Tokens and sessions, which are kept only as hashes.

#include <openssl/crypto.h>

#include "server/store/store.hpp"

namespace hone::server {

void Store::set_token(const Caller& caller, std::string_view token) {
  Json row = caller;
  row["sha256"] = sha256(token);
  database_.put("tokens", "name", row);
}

std::optional<Caller> Store::authenticate(std::string_view token, Instant now) {
  const std::string hash = sha256(token);
  std::optional<Caller> caller;
  for (const Json& row : database_.run("SELECT * FROM tokens")) {
    const auto& known = row.at("sha256").get_ref<const std::string&>();
    if (known.size() == hash.size() && CRYPTO_memcmp(known.data(), hash.data(), hash.size()) == 0) {
      caller = row.get<Caller>();
    }
  }
  if (!caller) {
    caller = first<Caller>(database_.run(
        "SELECT tag AS name, 'allocation' AS role FROM allocations WHERE token_sha256 = ? AND finished_at IS NULL",
        hash));
  }
  return caller ? caller : caller_of_session(token, false, now);
}

std::optional<Caller> Store::caller_of_link(std::string_view link, Instant now) {
  return caller_of_session(link, true, now);
}

std::optional<Caller> Store::caller_of_session(std::string_view secret, bool is_link, Instant now) {
  return first<Caller>(database_.run(R"(
      SELECT name, role FROM sessions JOIN tokens ON tokens.sha256 = token_sha256
      WHERE sessions.sha256 = ? AND is_link = ? AND expires_at > ?)",
                                     sha256(secret), is_link, now));
}

void Store::add_session(const Caller& caller, std::string_view secret, bool is_link, Instant now, Instant expires_at) {
  database_.run("DELETE FROM sessions WHERE expires_at <= ?", now);
  database_.run("INSERT INTO sessions SELECT ?, sha256, ?, ? FROM tokens WHERE name = ?", sha256(secret), is_link,
                expires_at, caller.name);
}

bool Store::remove_session(std::string_view secret) {
  return !database_.run("DELETE FROM sessions WHERE sha256 = ? RETURNING 1", sha256(secret)).empty();
}

}  // namespace hone::server
