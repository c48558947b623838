#include "core/gate/limit_notes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <format>
#include <system_error>

#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

std::filesystem::path NotesFolder(const std::filesystem::path& agent_socket) {
  return agent_socket.parent_path() / "limits";
}

}  // namespace

std::vector<LimitNote> LimitNotes::ReadBeside(const std::filesystem::path& agent_socket) {
  std::vector<LimitNote> notes;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(NotesFolder(agent_socket), error), end;
       entry != end; entry.increment(error)) {
    const std::string text = std::filesystem::read_symlink(entry->path(), error);
    std::vector<std::string_view> words = SplitText(text, " ");
    words.resize(3);
    if (const std::optional<uint64_t> bytes = ParseNumber(words[1]))
      notes.push_back(
          {entry->path().filename(), std::string(words[0]), *bytes, std::string(words[2])});
  }
  return notes;
}

Result<> LimitNotes::OpenBeside(const std::filesystem::path& agent_socket) {
  constexpr mode_t kAllRead = 0755;
  folder_ = NotesFolder(agent_socket);
  std::error_code absent;
  std::filesystem::remove_all(folder_, absent);
  if (mkdir(folder_.c_str(), kAllRead) != 0 || chmod(folder_.c_str(), kAllRead) != 0)
    return FailWithErrno("create " + folder_.native());
  return {};
}

void LimitNotes::Put(const LimitNote& note) {
  if (folder_.empty() || written_[note.token_prefix] == note) return;
  const std::filesystem::path draft = folder_ / "new";
  const std::string text = std::format("{} {} {}", note.gpu, note.limit_bytes, note.pod_uid);
  if (symlink(text.c_str(), draft.c_str()) == 0 &&
      rename(draft.c_str(), (folder_ / note.token_prefix).c_str()) == 0)
    written_[note.token_prefix] = note;
}

void LimitNotes::Erase(const std::string& token_prefix) {
  if (written_.erase(token_prefix) > 0) unlink((folder_ / token_prefix).c_str());
}

}  // namespace gpukeeper
