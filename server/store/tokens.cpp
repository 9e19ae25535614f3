// Tokens and sessions, which are kept only as hashes, and what was done with them.

#include "server/store/store.hpp"

namespace hone::server {
namespace {

constexpr int64_t sessions_per_token_max = 100;  // The oldest go first.

}  // namespace

void Store::set_token(const TokenRow& token) {
  if (const std::optional<TokenRow> old = this->token(token.name); old && old->sha256 != token.sha256)
    revoke_token(token.name);
  database_.put("tokens", "name", token);
}

void Store::revoke_token(const std::string& name) {
  const Json hash = database_.value("DELETE FROM tokens WHERE name = ? RETURNING sha256", name);
  database_.run("DELETE FROM sessions WHERE token_sha256 = ?", hash);
  database_.run("INSERT OR IGNORE INTO retired_tokens VALUES (?)", hash);
}

std::optional<TokenRow> Store::token(const std::string& name) {
  return first<TokenRow>(database_.run("SELECT * FROM tokens WHERE name = ?", name));
}

Listing Store::tokens(const Page& page) {
  return paged("SELECT * FROM tokens WHERE true", {}, "name", Json(page.after), page);
}

std::optional<std::string> Store::token_hash_from(std::string_view start) {
  return database_
      .value(R"(
      SELECT sha256 FROM tokens WHERE sha256 BETWEEN ?1 AND ?2
      UNION ALL SELECT sha256 FROM retired_tokens WHERE sha256 BETWEEN ?1 AND ?2
      UNION ALL SELECT sha256 FROM sessions WHERE sha256 BETWEEN ?1 AND ?2
      UNION ALL SELECT token_sha256 FROM allocations WHERE token_sha256 BETWEEN ?1 AND ?2 LIMIT 1)",
             start, std::string(start) + 'g')
      .get<std::optional<std::string>>();
}

// The time that a look-up takes can tell only of a hash, from which no token can be made.
std::optional<Caller> Store::authenticate(const std::string& token_sha256, Instant now) {
  const std::optional<Caller> caller = first<Caller>(database_.run(R"(
      SELECT name, role FROM tokens WHERE sha256 = ?1
      UNION ALL SELECT tag, 'allocation' FROM allocations WHERE token_sha256 = ?1 AND finished_at IS NULL)",
                                                                   token_sha256));
  return caller ? caller : caller_of_session(token_sha256, false, now);
}

std::optional<Caller> Store::caller_of_link(std::string_view link, Instant now) {
  return caller_of_session(sha256(link), true, now);
}

std::optional<Caller> Store::caller_of_session(const std::string& hash, bool is_link, Instant now) {
  return first<Caller>(database_.run(R"(
      SELECT name, role FROM sessions JOIN tokens ON tokens.sha256 = token_sha256
      WHERE sessions.sha256 = ? AND is_link = ? AND expires_at > ?)",
                                     hash, is_link, now));
}

void Store::add_session(const Caller& caller, std::string_view secret, bool is_link, Instant now, Instant expires_at) {
  database_.run("DELETE FROM sessions WHERE expires_at <= ?", now);
  database_.run("INSERT INTO sessions SELECT ?, sha256, ?, ? FROM tokens WHERE name = ?", sha256(secret), is_link,
                expires_at, caller.name);
  database_.run(R"(
      DELETE FROM sessions WHERE rowid IN (
        SELECT sessions.rowid FROM sessions JOIN tokens ON tokens.sha256 = token_sha256 WHERE name = ?
        ORDER BY sessions.rowid DESC LIMIT -1 OFFSET ?))",
                caller.name, sessions_per_token_max);
}

bool Store::remove_session(std::string_view secret) {
  return !database_.run("DELETE FROM sessions WHERE sha256 = ? RETURNING 1", sha256(secret)).empty();
}

void Store::act(const std::string& actor, std::string_view action, Instant now,
                const std::function<std::string()>& change) {
  actor_ = actor;
  const auto forget = [](std::optional<std::string>* acting) { acting->reset(); };
  const std::unique_ptr<std::optional<std::string>, decltype(forget)> finally(&actor_, forget);
  const int64_t before = rows_changed();
  const std::string subject = change();
  if (subject.empty() || rows_changed() == before) return;
  database_.run("INSERT INTO actions (created_at, actor, action, subject) VALUES (?, ?, ?, ?)", now, actor, action,
                subject);
}

Listing Store::actions(const Page& page, const std::optional<std::string>& actor,
                       const std::optional<std::string>& subject) {
  std::string select = "SELECT id, created_at / 1000 AS created_at, actor, action, subject FROM actions WHERE true";
  std::vector<Json> arguments;
  for (const auto& [column, value] : {std::pair{"actor", actor}, {"subject", subject}}) {
    if (!value) continue;
    select += fmt::format(" AND {} = ?", column);
    arguments.emplace_back(*value);
  }
  return paged(select, arguments, "id", numeric_cursor(page), page);
}

}  // namespace hone::server
