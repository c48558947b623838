#include "server/daemon/memory/quotas.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/limits.h"
#include "common/program/edited_text.h"
#include "core/base/bytes.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

std::string KindOf(const Owner& owner) { return owner.user_id ? "user" : "certificate"; }

// The daemon's own user on api.sock has no quota.
bool IsExempt(const Owner& owner, bool by_user) { return !by_user && owner.user_id; }

Result<uint64_t> ParseMemory(std::string_view text) {
  if (absl::EqualsIgnoreCase(text, "none")) return UINT64_MAX;
  if (text == "0") return 0;
  const std::expected<uint64_t, std::string> bytes = ParseJobSize(text);
  if (bytes) return *bytes;
  return Fail(Reason::kInvalidArgument, "{}{}", Printable(bytes.error(), 256),
              bytes.error().ends_with('?') ? "" : ".");
}

Result<int32_t> ParsePriority(std::string_view text) {
  int32_t priority = 0;
  if (absl::SimpleAtoi(text, &priority) && priority >= 0 && priority <= kMaxPriority)
    return priority;
  return Fail(Reason::kInvalidArgument, "priority must be a whole number from 0 to {}, but is {}.",
              kMaxPriority, Quoted(text));
}

bool IsSettingName(std::string_view word) {
  return absl::EqualsIgnoreCase(word, "memory") || absl::EqualsIgnoreCase(word, "priority");
}

}  // namespace

Result<> Quotas::AddLine(std::string_view line) {
  std::vector<std::string_view> words = SplitText(line, " \t");
  words.erase(std::ranges::find(words, '#', [](std::string_view word) { return word[0]; }),
              words.end());
  if (words.empty()) return {};
  const std::string kind = absl::AsciiStrToLower(words[0]);
  if (kind != "user" && kind != "group" && kind != "certificate")
    return Fail(Reason::kInvalidArgument, "{} is not user, group or certificate.",
                Quoted(words[0]));
  const std::string rest = absl::StrJoin(words | std::views::drop(2), " ");
  const std::vector<std::string_view> settings = SplitText(rest, " =,;");
  if (settings.empty() || !IsSettingName(settings[0]) || words[1].contains(',')) {
    return Fail(
        Reason::kInvalidArgument,
        "give one name, then memory or priority, as in 'user ann memory=40GiB priority=5'.");
  }
  std::string name(words[1]);
  // As limits.conf writes a group.
  if (kind == "group" && name.starts_with('@')) name.erase(0, 1);
  if (name.contains('*') && (name != "*" || kind == "group"))
    return Fail(Reason::kInvalidArgument, "the only patterns are 'user *' and 'certificate *'.");
  if (kind == "certificate" && !name.contains("://")) absl::AsciiStrToLower(&name);

  Rule rule;
  for (auto setting = settings.begin(); setting != settings.end();) {
    const auto next = std::find_if(setting + 1, settings.end(), IsSettingName);
    // A size may have a space before its unit.
    const std::string value = absl::StrJoin(setting + 1, next, " ");
    const bool is_memory = absl::EqualsIgnoreCase(*setting, "memory");
    if (is_memory ? rule.memory_bytes.has_value() : rule.priority.has_value())
      return Fail(Reason::kInvalidArgument, "{} is given twice.", *setting);
    if (is_memory) {
      GK_ASSIGN(rule.memory_bytes, ParseMemory(value));
    } else {
      GK_ASSIGN(rule.priority, ParsePriority(value));
    }
    setting = next;
  }
  if (rules_.emplace(kind + " " + name, rule).second) return {};
  return Fail(Reason::kInvalidArgument, "{} {} has an earlier line.", kind, Quoted(name));
}

Result<Quotas> Quotas::Parse(std::string_view text) {
  GK_ASSIGN(const std::vector<std::string> lines, SplitEditedText(text));
  Quotas quotas;
  int number = 0;
  for (const std::string& line : lines) {
    ++number;
    if (const Result<> added = quotas.AddLine(line); !added)
      return Fail(Reason::kInvalidArgument, "Line {}: {}", number, added.error().message);
  }
  // An editor or a full disk can leave an empty file, which must not lift every quota.
  if (quotas.empty())
    return Fail(Reason::kInvalidArgument,
                "It has no quota. To limit nobody, write 'user * memory=none'.");
  return quotas;
}

Quotas::Rule Quotas::Find(const std::string& scope) const {
  const auto found = rules_.find(scope);
  return found == rules_.end() ? Rule() : found->second;
}

Quotas::Rule Quotas::OwnRule(const Owner& owner) const {
  const std::string by_name = KindOf(owner) + " " + owner.name;
  return Find(rules_.contains(by_name) || !owner.user_id ? by_name
                                                         : std::format("user {}", *owner.user_id));
}

Quotas::Rule Quotas::DefaultRule(const Owner& owner, bool by_user) const {
  return by_user ? Find(KindOf(owner) + " *") : Rule();
}

std::vector<Quotas::Limit> Quotas::LimitsOf(const UnixUser& who, bool by_user) const {
  std::vector<Limit> limits;
  if (empty() || IsExempt(who.owner, by_user)) return limits;
  const auto add = [&](std::string scope, std::optional<uint64_t> bytes) {
    if (bytes && *bytes != UINT64_MAX) limits.push_back({std::move(scope), *bytes});
  };
  add(KindOf(who.owner) + " " + who.owner.name, OwnRule(who.owner).memory_bytes.or_else([&] {
    return DefaultRule(who.owner, by_user).memory_bytes;
  }));
  for (const std::string& group : who.groups)
    add("group " + group, Find("group " + group).memory_bytes);
  return limits;
}

std::map<std::string, uint64_t> Quotas::UseOfScopes(const OwnerUses& uses) const {
  std::map<std::string, uint64_t> used;
  for (const OwnerUse& use : uses | std::views::values) {
    for (const Limit& limit : LimitsOf(use.who, true)) used[limit.scope] += use.bytes;
  }
  return used;
}

Result<> Quotas::CheckPriority(const UnixUser& who, bool by_user, int32_t priority) const {
  if (priority <= 0 || IsExempt(who.owner, by_user)) return {};
  std::optional<int32_t> of_others = DefaultRule(who.owner, by_user).priority;
  for (const std::string& group : who.groups)
    of_others = std::max(of_others, Find("group " + group).priority);
  const int32_t highest =
      OwnRule(who.owner).priority.value_or(of_others.value_or(by_user ? 0 : kMaxPriority));
  if (priority <= highest) return {};
  return Fail(
      Reason::kQuotaExceeded,
      "The highest priority of {} is {}. An admin can raise it in the daemon's --quotas file.",
      who.owner.name, highest);
}

Result<> Quotas::CheckFits(const Limit& limit, uint64_t used_bytes, uint64_t more_bytes) {
  if (more_bytes == 0 || SaturatingAdd(used_bytes, more_bytes) <= limit.bytes) return {};
  return Fail(
      Reason::kQuotaExceeded,
      "The quota of {} is {}, of which {} is used, leased or queued for, and this needs {}.",
      limit.scope, FormatBytes(limit.bytes), FormatBytes(used_bytes), FormatBytes(more_bytes));
}

Result<> Quotas::CheckMemory(const UnixUser& who, bool by_user, const OwnerUses& uses,
                             uint64_t more_bytes) const {
  std::map<std::string, uint64_t> used = UseOfScopes(uses);
  for (const Limit& limit : LimitsOf(who, by_user))
    GK_TRY(CheckFits(limit, used[limit.scope], more_bytes));
  return {};
}

}  // namespace gpukeeper
