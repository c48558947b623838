#include "client/cli/buffer_text.h"

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

std::string PlaceLabel(Invocation& cli, const std::string& location) {
  if (location.empty()) return "-";
  return location == "host" ? location : "GPU " + cli.GpuLabel(location);
}

}  // namespace

void DescribeBuffers(const v1::ListBuffersResponse& list) {
  std::vector<Row> rows;
  for (const v1::Buffer& buffer : list.buffers()) {
    rows.push_back({IdOf(buffer.name()), FormatBytes(buffer.size_bytes()),
                    AsTyped(v1::Buffer::Kind_Name(buffer.kind())),
                    buffer.pool().empty() ? "-" : IdOf(buffer.pool())});
  }
  PrintTable({"BUFFER", ">SIZE", "KIND", "POOL"}, rows);
}

void DescribeBuffer(Invocation& cli, const v1::Buffer& buffer) {
  std::vector<Row> rows = {{"Buffer", IdOf(buffer.name())},
                           {"Size", FormatBytes(buffer.size_bytes())},
                           {"Kind", AsTyped(v1::Buffer::Kind_Name(buffer.kind()))}};
  if (!buffer.pool().empty()) rows.push_back({"Pool", IdOf(buffer.pool())});
  if (const v1::RangeAdvice& advice = buffer.advice(); buffer.has_advice()) {
    const std::string accessors = absl::StrJoin(
        advice.accessed_by(), ", ",
        [&](std::string* out, const std::string& place) { *out += PlaceLabel(cli, place); });
    rows.insert(rows.end(),
                {{"Read mostly", YesNo(advice.read_mostly())},
                 {"Preferred location", PlaceLabel(cli, advice.preferred_location())},
                 {"Accessed by", accessors.empty() ? "-" : accessors},
                 {"Last prefetched to", PlaceLabel(cli, advice.last_prefetch_location())}});
  }
  rows.push_back({"Full name", buffer.name()});
  PrintFields(rows);
}

}  // namespace gpukeeper::cli
