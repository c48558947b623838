#include "server/daemon/access/audit.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"
#include "core/base/bytes.h"
#include "google/protobuf/util/json_util.h"
#include "google/protobuf/wrappers.pb.h"
#include "server/daemon/async/event.h"

namespace gpukeeper {
namespace {

std::string JsonString(std::string_view text) {
  // Protobuf takes microseconds for each string, and nearly all are of this kind.
  if (std::ranges::all_of(text, absl::ascii_isprint))
    return '"' + absl::StrReplaceAll(text, {{R"(")", R"(\")"}, {R"(\)", R"(\\)"}}) + '"';
  google::protobuf::StringValue value;
  value.set_value(WithoutControls(text));
  std::string json;
  return google::protobuf::util::MessageToJsonString(value, &json).ok() ? json : "null";
}

// Less for denials, so that they never take the room of a change.
constexpr size_t kMostBehindAChange = 8 * kMiB;
constexpr size_t kMostBehindADenial = kMiB;

std::string StartOfLine(std::string_view kind) {
  const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
  return std::format(R"({{"audit":"{}","time":"{:%FT%TZ}")", kind, now);
}

std::string Line(std::string_view kind, const ApiChange& call, const AuditLog::Outcome& outcome) {
  std::string line = StartOfLine(kind);
  const std::initializer_list<std::pair<std::string_view, std::string_view>> fields = {
      {"identity", call.caller.identity},
      {"role", call.caller.role},
      {"address", call.caller.address},
      {"user_agent", call.caller.user_agent},
      {"method", call.method},
      {"target", call.target},
      {"reason", call.reason},
      {"result", outcome.result},
      {"message", outcome.message},
      {"request", call.request},
      {"response", outcome.response}};
  for (const auto& [name, text] : fields)
    line += std::format(R"(,"{}":{})", name, JsonString(text));
  return line + "}\n";
}

}  // namespace

void AuditLog::Change(const ApiChange& change, const Outcome& outcome) {
  Add(Line("change", change, outcome), kMostBehindAChange);
}

void AuditLog::Denial(const Caller& caller, std::string_view method, std::string_view target,
                      const Error& why) {
  Add(Line("denial", {std::string(method), std::string(target), caller},
           {"ROLE_REQUIRED", why.message}),
      kMostBehindADenial);
}

Async<> AuditLog::Follow() {
  while (true) {
    co_await Sleep(NextTick(std::chrono::seconds(1)) - Clock::now());
    Flush();
  }
}

void AuditLog::Flush() {
  const std::scoped_lock lock(mutex_);
  WriteWhatFits();
  if (dropped_ == 0 || !waiting_.empty()) return;
  waiting_ = std::format("{},\"lines\":{}}}\n", StartOfLine("dropped"), std::exchange(dropped_, 0));
  WriteWhatFits();
}

void AuditLog::Add(const std::string& line, size_t most_waiting) {
  const std::scoped_lock lock(mutex_);
  if (waiting_.size() < most_waiting) {
    waiting_ += line;
  } else {
    ++dropped_;
  }
  WriteWhatFits();
}

void AuditLog::WriteWhatFits() {
  size_t done = 0;
  // A pipe that is ready takes this much without blocking.
  for (pollfd out{STDOUT_FILENO, POLLOUT, 0}; done < waiting_.size() && poll(&out, 1, 0) > 0;) {
    const std::string_view next = std::string_view(waiting_).substr(done, PIPE_BUF);
    const ssize_t written = write(STDOUT_FILENO, next.data(), next.size());
    if (written <= 0) {
      PLOG_EVERY_N_SEC(ERROR, 60) << "Could not write the audit log to standard output";
      break;
    }
    done += written;
  }
  waiting_.erase(0, done);
}

}  // namespace gpukeeper
