#include <fmt/format.h>

#include "tests/support/support.hpp"
#include "worker/trainer/text/jinja/template.hpp"

namespace hone::jinja {
namespace {

struct Refusal {
  std::string source;
  std::string_view cause;
};

void check_parse_errors(std::initializer_list<Refusal> refusals) {
  for (const Refusal& refusal : refusals) {
    INFO(refusal.source.substr(0, 200));
    testing::check_error([&] { const Template parsed(refusal.source); }, FailureClass::bad_config, {refusal.cause});
  }
}

void check_render_errors(std::initializer_list<Refusal> refusals, const Limits& limits = {},
                         const Json& variables = Json::object()) {
  for (const Refusal& refusal : refusals) {
    INFO(refusal.source.substr(0, 200));
    const Template parsed(refusal.source);
    testing::check_error([&] { parsed.render(variables, limits); }, FailureClass::bad_data, {refusal.cause});
  }
}

std::string repeated(std::string_view piece, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += piece;
  return text;
}

// Sets ns.x to `start`, then `times` times to `next`.
std::string iterated(std::string_view start, std::string_view next, int times) {
  return fmt::format("{{% set ns = namespace(x={}) %}}{{% for i in range({}) %}}{{% set ns.x = {} %}}{{% endfor %}}",
                     start, times, next);
}

TEST_CASE("a syntax error names its line and its cause") {
  check_parse_errors({
      {"a\n{{ 1 +\n}}", "template line 3: expected an expression, not '}}'"},
      {"\r\n{% if x %}\n\n", "line 2: the block is not closed with 'endif'"},
      {"{% for x in y %}\n{% endif %}", "line 2: the tag 'endif' does not match the open block"},
      {"{# a\nb #}\n{{ x", "line 3: the tag is not closed with '}}'"},
      {"\n{{ 'a\n }}", "line 2: the string is not closed"},
      {"\n{# a", "line 2: the comment is not closed"},
      {"{% raw %}\n", "line 1: 'raw' is not closed"},
      {"{{ f(1 2) }}", "expected ',' or ')', not '2'"},
      {"{{ '\\ud800' }}", "names no character"},
      {"{% break %}", "'break' is outside a loop"},
      {"\n\n\xff", "line 3: the text is not UTF-8"},
  });
}

TEST_CASE("a failed rendering names its line and its cause") {
  check_render_errors({
      {"\n{{ raise_exception('Roles must ' ~ 'alternate') }}",
       "template line 2: the template refuses the row: Roles must alternate"},
      {"{{ 'a'\n+ {}.content\n+ 'b' }}", "line 2: cannot apply '+' to a string and the undefined 'content'"},
      {"{% macro m() %}\n\n{{ row.x }}{% endmacro %}\n{{ m() }}", "line 3: cannot read 'x' of the undefined 'row'"},
      {"{% if false %}\n{% elif none|length %}{% endif %}", "line 2: none has no length"},
      {"{{ from_json('1') }}", "cannot call the undefined 'from_json'"},
      {"{{ [].append(1) }}", "'append' would change a list"},
      {"{{ 1|tojson(width=2) }}", "'tojson' takes no argument 'width'"},
      {"{{ 'a'|replace('a') }}", "'replace' needs the argument 'new'"},
  });
}

TEST_CASE("what is not supported is refused by name") {
  check_parse_errors({
      {"\n{% include 'other' %}", "line 2: the tag 'include' is not supported"},
      {"\n{{ x|groupby('a') }}", "line 2: the filter 'groupby' is not supported"},
      {"{{ x is filter }}", "the test 'filter' is not supported"},
      {"{% for x in y recursive %}{% endfor %}", "'recursive' loops are not supported"},
      {"{{ '\\N{DASH}' }}", "the escape '\\N' is not supported"},
  });
  check_render_errors({
      {"{% if true %}\n{{ 1|pprint }}{% endif %}", "line 2: the filter 'pprint' is not supported"},
      {"{{ [1]|map('urlize')|list }}", "the filter 'urlize' is not supported"},
      {"{{ 'a'.swapcase() }}", "'swapcase' is not supported"},
      {"{{ cycler(1) }}", "'cycler' is not supported"},
      {"{{ range(2).start }}", "the attribute 'start' of a range is not supported"},
      {"{{ {}.items }}", "printing a function is not supported"},
      {"{{ '{:,}'.format(1) }}", "the format ',' is not supported"},
      {"{{ strftime_now('%s') }}", "the time format '%s' is not supported"},
      {"{{ ('a'|safe).replace('a', '<') }}", "'replace' on a string marked safe is not supported"},
      {"{% set g = [1]|select %}{{ g|first }}{{ g|first }}", "using a generator twice"},
      {"{% set x %}{% generation %}{% endgeneration %}{% endset %}", "'generation' inside a macro"},
      {"{% set ns = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set ns.m = m %}{% endwith %}"
       "{% with %}{{ ns.m() }}{% endwith %}",
       "outside the block that defines it"},
      {"{% set ns = namespace() %}{% for x in [1, 2] if x %}{% set ns.l = loop %}{% break %}{% endfor %}"
       "{{ ns.l.last }}",
       "a loop that has ended"},
  });
}

TEST_CASE("arithmetic beyond 64 bits and division by zero are errors") {
  const std::string least = "(-9223372036854775807 - 1)";
  for (const std::string& expression : std::vector<std::string>{
           "9223372036854775807 + 1", least + " - 1", "-" + least, least + " // -1", least + "|abs", "2 ** 63",
           "4294967296 * 4294967296", "1e19|int", "'9223372036854775808'|int"}) {
    check_render_errors({{"{{ " + expression + " }}", "does not fit in 64 bits"}});
  }
  for (const std::string expression : {"1 / 0", "1 // 0", "1 % 0", "1.5 % 0.0", "1 is divisibleby 0"}) {
    check_render_errors({{"{{ " + expression + " }}", "division by zero"}});
  }
  check_parse_errors({{"{{ 9223372036854775808 }}", "does not fit in 64 bits"}});
  check_render_errors({{"{{ n }}", "does not fit in 64 bits"}}, {}, {{"n", uint64_t{1} << 63}});
  CHECK(Template("{{ " + least + " % -1 }} {{ 'ab'[::" + least + "] }}").render(Json::object()).text == "0 b");
}

TEST_CASE("the source has a bounded size and depth") {
  const std::string_view too_deep = "nest more than 100 deep";
  check_parse_errors({
      {repeated("x", (1 << 20) + 1), "longer than 1048576 bytes"},
      {"{{ f(" + repeated("1,", 1001) + ") }}", "more than 1000 arguments"},
      {"{% macro m(" + repeated("a,", 1001) + ") %}{% endmacro %}", "more than 1000 arguments"},
      {"{{ " + repeated("(", 50'000) + " }}", too_deep},
      {"{{ " + repeated("[{1:", 50'000) + repeated("}]", 50'000) + " }}", too_deep},
      {"{{ " + repeated("not ", 50'000) + " }}", too_deep},
      {"{{ " + repeated("- ", 50'000) + " }}", too_deep},
      {"{{ " + repeated("1 if 1 else ", 50'000) + " }}", too_deep},
      {"{% set " + repeated("(", 50'000) + " %}", too_deep},
      {repeated("{% if 1 %}", 50'000), too_deep},
  });
}

TEST_CASE("recursion is bounded in macros, expressions and values") {
  const std::string_view too_deep = "nest more than 1000 deep";
  const std::string deep = iterated("[]", "[ns.x]", 100'000);
  check_render_errors({
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", too_deep},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", too_deep},
      {"{{ 1" + repeated("+1", 50'000) + " }}", too_deep},
      {"{{ 1" + repeated("|abs", 50'000) + " }}", too_deep},
      {"{% set ns = namespace() %}{% set ns.me = [ns] %}{{ ns }}", too_deep},
      {deep + "{{ ns.x }}", too_deep},
      {deep + "{{ ns.x|tojson }}", too_deep},
      {deep + "{{ ns.x == ns.x[0] }}", too_deep},
      {deep + "{{ ns.x < ns.x[0] }}", too_deep},
  });
  // Making and freeing such values is no trouble.
  CHECK(Template(deep + "{{ ns.x|length }}").render(Json::object()).text == "1");
  CHECK(Template(iterated("0", "namespace(a=ns.x, b=ns)", 100'000) + "ok").render(Json::object()).text == "ok");
}

TEST_CASE("steps are bounded, also inside operators and filters") {
  const Limits limits{.steps = 200'000};
  const std::string_view too_long = "more than 200000 steps";
  const std::string doubled = iterated("[]", "[ns.x, ns.x]", 60);
  check_render_errors({{"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", too_long},
                       {"{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}", too_long},
                       {doubled + "{{ ns.x == ns.x }}", too_long},
                       {doubled + "{{ ns.x|tojson }}", too_long}},
                      limits);

  const Json large{{"s", repeated(" ", 100'000)}, {"l", std::vector<int>(10'000)}};
  CHECK(Template(iterated("0", "s[0] ~ l[1:]|length", 200) + "ok").render(large, limits).text == "ok");
  for (const std::string_view work :
       {"s|length",        "'x' in s",     "s == s", "s < s",       "s|trim",     "s|upper",     "s.split()",
        "s.rfind('x')",    "s[99999]",     "s|int",  "s.isspace()", "s|tojson",   "s|wordcount", "s.format()",
        "s.startswith(s)", "'x'.strip(s)", "1 in l", "l == l",      "l|sum",      "l|sort",      "l|join",
        "l|unique",        "l|select",     "l|max",  "l[::-1]",     "l.count(1)", "l|string"}) {
    check_render_errors({{iterated("0", work, 200), too_long}}, limits, large);
  }
}

TEST_CASE("memory, output, ranges and arguments are bounded") {
  const std::string_view too_large = "more than 1000000 bytes of memory";
  check_render_errors(
      {
          {iterated("'x'", "ns.x + ns.x", 60), too_large},
          {iterated("[1]", "ns.x + ns.x", 60), too_large},
          {iterated("'xx'", "ns.x.replace('x', ns.x)", 9), too_large},
          {iterated("0", "[i]", 100'000), too_large},
          {"{{ 'ab' * 9223372036854775807 }}", too_large},
          {"{{ [1] * 9223372036854775807 }}", too_large},
          {"{{ 'a'|center(9223372036854775807) }}", too_large},
          {"{{ [1]|tojson(indent=9223372036854775807) }}", too_large},
          {"{{ [1]|batch(9223372036854775807, 0)|list }}", too_large},
          {"{% for i in range(100000) %}{% generation %}{% endgeneration %}{% endfor %}", too_large},
          {"{% for i in range(1001) %}x{% endfor %}", "the output is longer than 1000 bytes"},
          {"{{ range(100001) }}", "more than 100000 items"},
          {"{{ range(-9223372036854775807, 9223372036854775807) }}", "a bound of a range is too large"},
          {"{{ '%99999999999s' % 1 }}", "a number in a format is over 10000"},
          {"{{ dict(*range(1001)) }}", "more than 1000 arguments"},
      },
      {.memory_bytes = 1'000'000, .output_bytes = 1000});
}

TEST_CASE("the default bounds hold a long conversation, even for a wasteful template") {
  constexpr int turns = 1000;
  const std::string content = repeated("слово word ", 500);
  Json messages = Json::array();
  std::string expected;
  for (int i = 0; i < turns; ++i) {
    messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", content + "\n"}});
    expected += fmt::format("{}:{}{}.", (turns - i) / 2, i % 2 == 0 ? "User" : "Assistant", content + "\n");
  }
  const Template wasteful(
      "{% set ns = namespace(out='') %}{% for m in messages %}"
      "{% set later = messages[loop.index0:]|selectattr('role', 'eq', 'user')|list|length %}"
      "{% set ns.out = ns.out + later|string + ':' + m.role|title + m.content.split('</think>')[-1] + '.' %}"
      "{% endfor %}{{ ns.out }}");
  CHECK(expected.size() > 8'000'000);
  CHECK((wasteful.render({{"messages", messages}}).text == expected));
}

}  // namespace
}  // namespace hone::jinja
