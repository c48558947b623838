#include "server/daemon/api/names.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/executor/resources.h"

namespace gpukeeper {
namespace {

constexpr size_t kMaxSegments = 6;

// Every other segment of a name is a part, in this order.
constexpr std::array kParts = {&ResourceName::root, &ResourceName::context, &ResourceName::id};

std::vector<std::string_view> Segments(std::string_view name) {
  return absl::StrSplit(name, absl::MaxSplits('/', kMaxSegments));
}

}  // namespace

Result<ResourceName> ParseName(std::string_view field, std::string_view text,
                               std::string_view form) {
  const std::vector<std::string_view> expected = Segments(form);
  const std::vector<std::string_view> given = Segments(text);
  ResourceName name;
  bool fits = given.size() == expected.size();
  for (size_t i = 0; fits && i < given.size(); ++i) {
    if (i % 2 == 0) {
      fits = given[i] == expected[i];
    } else {
      fits = !given[i].empty() && given[i].size() <= kMaxIdLength;
      name.*kParts.at(i / 2) = given[i];
    }
  }
  if (fits) return name;
  return Fail(Reason::kInvalidArgument, "{} must have the form {}, but is {}.", field, form,
              text.empty() ? "missing" : Quoted(text));
}

std::string FormatName(std::string_view form, const ResourceName& name) {
  std::vector<std::string_view> segments = Segments(form);
  for (size_t i = 1; i < segments.size(); i += 2) segments[i] = name.*kParts.at(i / 2);
  return absl::StrJoin(segments, "/");
}

Result<std::string> NewId(std::string_view kind, std::string_view chosen) {
  if (chosen.empty())
    return std::format("{}-{:012x}", kind, absl::Uniform<uint64_t>(absl::BitGen()) >> 16);
  if (!IsWellFormedId(chosen)) {
    return Fail(Reason::kInvalidArgument,
                "{}_id must be up to {} letters, digits, '-', '_' and '.', the first a letter or "
                "digit, but is {}.",
                kind, kMaxIdLength, Quoted(chosen));
  }
  if (IsReservedId(chosen)) {
    return Fail(
        Reason::kInvalidArgument,
        "The id {} is reserved, like all of 'default', 'current' and 'pid-*'. Pick another.",
        Quoted(chosen));
  }
  return std::string(chosen);
}

}  // namespace gpukeeper
