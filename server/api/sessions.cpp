// Signing a browser in. It never keeps the real token, and no cookie is set, so another origin's page can do nothing.

#include "common/hash.hpp"
#include "server/alerts/payloads.hpp"
#include "server/api/call.hpp"

namespace hone::server {
namespace {

Json render_session(const Caller& caller) {
  return {{"object", "session"}, {"name", caller.name}, {"role", caller.role}};
}

}  // namespace

Reply create_sign_in_link(const Call& call) {
  const std::string code = "link-" + random_hex(16);
  Json link;
  call.actor().act("sign_in_link.create", [&](Store& store, Instant now) {
    store.add_session(call.caller, code, true, now, now + limits::link_time);
    // In the fragment, which a browser sends to no server, proxy or log.
    link = {{"object", "sign_in_link"},
            {"url", fmt::format("{}/#/sign-in?code={}", store.setting(public_url_setting), code)},
            {"expires_at", unix_seconds(now + limits::link_time)}};
    return call.caller.name;
  });
  return secret_response(link);
}

Reply create_session(const Call& call) {
  const std::string given = bearer_token(call.request).value();
  const std::string secret = "session-" + random_hex(24);
  Json session = render_session(call.caller);
  call.actor().act("session.create", [&](Store& store, Instant now) {
    if (!store.authenticate(sha256(given), now) && !store.remove_session(given))
      throw Problem(401, "invalid_token", "this sign-in link has been used", "get another with `hone dashboard`");
    store.add_session(call.caller, secret, false, now, now + limits::session_time);
    session.update({{"token", secret}, {"expires_at", unix_seconds(now + limits::session_time)}});
    return call.caller.name;
  });
  return secret_response(session);
}

Reply get_session(const Call& call) { return json_response(render_session(call.caller)); }

Reply delete_session(const Call& call) {
  call.actor().act("session.delete", [&](Store& store, Instant /*now*/) {
    if (!store.remove_session(bearer_token(call.request).value()))
      throw Problem(400, "bad_request", "this token is not a session's", "send the token that POST /v1/session gave");
    return call.caller.name;
  });
  return json_response(deleted_object(call.caller.name, "session"));
}

}  // namespace hone::server
