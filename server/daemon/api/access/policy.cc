#include "server/daemon/api/access/policy.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/program/edited_text.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

bool IsUri(std::string_view pattern) { return pattern.contains("://"); }

bool IsDnsPattern(std::string_view pattern) {
  absl::ConsumePrefix(&pattern, "*.");
  const std::vector<std::string_view> labels = absl::StrSplit(pattern, '.');
  return std::ranges::all_of(labels, [](std::string_view label) {
    return !label.empty() && std::ranges::all_of(label, [](char c) {
      return absl::ascii_isalnum(c) || c == '-' || c == '_';
    });
  });
}

bool IsUriPattern(std::string_view pattern) {
  absl::ConsumeSuffix(&pattern, "/*");
  const size_t scheme = pattern.find("://");
  return scheme != std::string_view::npos && scheme > 0 && !pattern.ends_with("://") &&
         std::ranges::all_of(pattern.substr(0, scheme), absl::ascii_isalnum) &&
         std::ranges::all_of(pattern, absl::ascii_isgraph) &&
         pattern.find_first_of("*\"',") == std::string_view::npos;
}

bool MatchesDns(std::string_view pattern, std::string_view name) {
  if (absl::ConsumePrefix(&pattern, "*")) {
    const size_t dot = name.find('.');
    if (dot == 0 || dot == std::string_view::npos) return false;
    name.remove_prefix(dot);
  }
  return absl::EqualsIgnoreCase(pattern, name);
}

bool MatchesUri(std::string_view pattern, std::string_view name) {
  if (!absl::ConsumeSuffix(&pattern, "*")) return pattern == name;
  return name.size() > pattern.size() && name.starts_with(pattern) && !name.contains("/..");
}

// A name itself is closer than any wildcard, and a longer wildcard than a shorter.
size_t Closeness(std::string_view pattern) {
  return pattern.contains('*') ? pattern.size() : SIZE_MAX;
}

}  // namespace

Result<Policy::Rule> Policy::ParseRule(const std::vector<std::string_view>& words) {
  const std::string word = absl::AsciiStrToLower(words[0]);
  const auto* role = std::ranges::find(kRoleNames, word);
  if (role == kRoleNames.end() && word != "none") {
    return Fail(Reason::kInvalidArgument, "{} is not viewer, user, scheduler, admin or none.",
                Quoted(words[0]));
  }
  if (words.size() != 2)
    return Fail(Reason::kInvalidArgument, "give a role and one name, as in 'viewer ops.example'.");
  if (!IsDnsPattern(words[1]) && !IsUriPattern(words[1])) {
    return Fail(Reason::kInvalidArgument,
                "{} is neither a DNS name, which may begin with '*.', nor a URI, which may end "
                "with '/*'.",
                Quoted(words[1]));
  }
  Rule rule{.pattern = std::string(words[1])};
  if (role != kRoleNames.end()) rule.role = static_cast<Role>(role - kRoleNames.begin());
  return rule;
}

Result<Policy> Policy::Parse(std::string_view text) {
  GK_ASSIGN(const std::vector<std::string> lines, SplitEditedText(text));
  Policy policy;
  int number = 0;
  for (const std::string_view line : lines) {
    ++number;
    std::vector<std::string_view> words = SplitText(line, " \t");
    words.erase(std::ranges::find(words, '#', [](std::string_view word) { return word[0]; }),
                words.end());
    if (words.empty()) continue;
    Result<Rule> rule = ParseRule(words);
    if (!rule) return Fail(Reason::kInvalidArgument, "Line {}: {}", number, rule.error().message);
    policy.rules_.push_back(*std::move(rule));
  }
  if (policy.rules_.empty()) {
    return Fail(Reason::kInvalidArgument,
                "It has no rule. To admit nobody, write one such as 'none nobody.invalid'.");
  }
  return policy;
}

std::optional<Policy::Grant> Policy::Find(const CertificateNames& names) const {
  std::optional<Grant> best;
  for (const bool is_uri : {true, false}) {
    for (const std::string& name : is_uri ? names.uris : names.dns) {
      const Rule* rule = ClosestRule(name, is_uri);
      if (rule == nullptr) continue;
      if (!rule->role) return std::nullopt;
      if (!best || *rule->role > best->role) best = Grant{*rule->role, name};
    }
  }
  return best;
}

const Policy::Rule* Policy::ClosestRule(std::string_view name, bool is_uri) const {
  const Rule* closest = nullptr;
  for (const Rule& rule : rules_) {
    if (IsUri(rule.pattern) != is_uri || !(is_uri ? MatchesUri : MatchesDns)(rule.pattern, name))
      continue;
    // Of two that are as close, the one that grants less.
    if (closest == nullptr || std::pair(Closeness(rule.pattern), closest->role) >
                                  std::pair(Closeness(closest->pattern), rule.role))
      closest = &rule;
  }
  return closest;
}

}  // namespace gpukeeper
