#include "server/daemon/runtime_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

namespace gpukeeper {
namespace {

Result<> MakeAgentFolder(const std::filesystem::path& folder) {
  constexpr mode_t kOnlyOwnerWrites = 0755;
  if (mkdir(folder.c_str(), kOnlyOwnerWrites) != 0 && errno != EEXIST)
    return FailWithErrno("create " + folder.native());
  struct stat status{};
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid() || chmod(folder.c_str(), kOnlyOwnerWrites) != 0) {
    return Fail(Reason::kInvalidArgument,
                "{} must be a folder of this user's. Remove it, or pick another --runtime_dir.",
                folder.native());
  }
  return {};
}

}  // namespace

Result<RuntimeDir> RuntimeDir::Claim(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::path root = std::filesystem::absolute(folder, error).lexically_normal();
  const std::filesystem::path socket = root / "agent/agent.sock";
  if (error) return Fail(Reason::kInvalidArgument, "--runtime_dir must name a folder.");
  if (socket.native().size() >= sizeof(sockaddr_un::sun_path) ||
      socket.native().find_first_of("?#%") != std::string::npos) {
    return Fail(Reason::kInvalidArgument,
                "{} cannot be a socket's address: it must be under {} bytes, without ?, # or %. "
                "Pick another --runtime_dir.",
                Quoted(socket.native()), sizeof(sockaddr_un::sun_path));
  }

  const mode_t old_mask = umask(S_IWGRP | S_IWOTH);
  std::filesystem::create_directories(folder, error);
  umask(old_mask);
  if (error) {
    return Fail(Reason::kInvalidArgument, "Could not create {}: {}. Pick another --runtime_dir.",
                folder.native(), error.message());
  }
  const int file = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (file < 0) return FailWithErrno("open " + folder.native());
  Cleanup unlock([file] { close(file); });

  struct stat status{};
  if (fstat(file, &status) != 0) return FailWithErrno("inspect " + folder.native());
  const bool ours = status.st_uid == geteuid() || status.st_uid == 0;
  const bool shared =
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 && (status.st_mode & S_ISVTX) == 0;
  if (!ours || shared || access(folder.c_str(), W_OK) != 0) {
    return Fail(Reason::kInvalidArgument,
                "{} must be writable by this user and no other. Fix its owner and mode, or pick "
                "another --runtime_dir.",
                folder.native());
  }
  if (flock(file, LOCK_EX | LOCK_NB) != 0) {
    return Fail(Reason::kInUse,
                "Another gpukeeperd is using {}. Stop it, or give this one its own --runtime_dir, "
                "--state_dir, --listen and --http_listen.",
                folder.native());
  }
  GK_TRY(MakeAgentFolder(socket.parent_path()));
  return RuntimeDir{root / "api.sock", root / "user.sock", socket, std::move(unlock)};
}

}  // namespace gpukeeper
