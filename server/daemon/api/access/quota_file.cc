#include "server/daemon/api/access/quota_file.h"

#include <grp.h>
#include <pwd.h>

#include <fstream>

#include "absl/log/log.h"
#include "absl/strings/strip.h"
#include "core/base/bytes.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

void KeepCopy(const std::filesystem::path& copy, const std::string& text) {
  const std::string draft = copy.native() + ".new";
  const bool is_kept =
      (std::ofstream(draft) << text).flush() && std::rename(draft.c_str(), copy.c_str()) == 0;
  LOG_IF(WARNING, !is_kept) << "Could not write " << copy.native() << ".";
}

// Only a warning, since an account may be removed or its directory be away.
void WarnIfUnknown(std::string_view scope) {
  std::string_view rest = scope;
  const bool is_user = absl::ConsumePrefix(&rest, "user ");
  if ((!is_user && !absl::ConsumePrefix(&rest, "group ")) || rest == "*" || ParseNumber(rest))
    return;
  const std::string name(rest);
  std::vector<char> buffer(kMiB);
  passwd user{};
  passwd* found_user = nullptr;
  group its_group{};
  group* found_group = nullptr;
  if (is_user) {
    getpwnam_r(name.c_str(), &user, buffer.data(), buffer.size(), &found_user);
  } else {
    getgrnam_r(name.c_str(), &its_group, buffer.data(), buffer.size(), &found_group);
  }
  LOG_IF(WARNING, found_user == nullptr && found_group == nullptr)
      << "The quota of " << Printable(scope, 128)
      << " limits nobody: this machine has no such name.";
}

}  // namespace

Result<> QuotaFile::Apply(const WatchedFiles::Contents& contents) {
  GK_ASSIGN(Quotas quotas, Quotas::Parse(contents[0]));
  chores_.Post([copy = copy_, text = contents[0], quotas] {
    KeepCopy(copy, text);
    for (const std::string& scope : quotas.scopes()) WarnIfUnknown(scope);
  });
  on_change_(std::move(quotas));
  return {};
}

Result<> QuotaFile::Load() {
  const Result<> loaded = file_.Load();
  if (loaded) return loaded;
  Result<Quotas> earlier = ReadTextFile(copy_).and_then(Quotas::Parse);
  if (!earlier) return loaded;
  LOG(ERROR) << loaded.error().message << " Using the last good version, from " << copy_.native()
             << ".";
  on_change_(*std::move(earlier));
  return {};
}

Async<> QuotaFile::Run() {
  while (true) {
    co_await Sleep(NextTick(std::chrono::seconds(1)) - Clock::now());
    std::ignore = co_await file_.Reload(thread_);
  }
}

}  // namespace gpukeeper
