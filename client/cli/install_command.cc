#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <format>
#include <fstream>
#include <sstream>

#include "client/cli/agent_library.h"
#include "client/cli/partial_file.h"
#include "google/protobuf/struct.pb.h"

namespace gpukeeper::cli {
namespace {

namespace fs = std::filesystem;

// Empty if it cannot be read.
std::string ContentsOf(const fs::path& path) {
  std::ostringstream contents;
  if (std::error_code ignored; fs::is_regular_file(path, ignored))
    contents << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(contents).str();
}

absl::Status PrepareFolder(const fs::path& folder) {
  // Workloads run as any user.
  umask(S_IWGRP | S_IWOTH);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    return absl::InvalidArgumentError(
        std::format("Could not create '{}': {}.", folder.native(), error.message()));
  }
  struct statvfs mount{};
  if (statvfs(folder.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0) {
    return absl::InvalidArgumentError(std::format(
        "'{}' is mounted noexec, so no job could load the agent from it. Pick another folder.",
        folder.native()));
  }
  return absl::OkStatus();
}

// A running job has the old file mapped, and would crash if that were written to.
absl::Status Replace(const fs::path& target, const std::string& contents) {
  const PartialFile file(target);
  if ((std::ofstream(file.path(), std::ios::binary) << contents).flush() && file.Commit())
    return absl::OkStatus();
  return absl::UnknownError(std::format("Could not write '{}': {}.", target.native(),
                                        std::generic_category().message(errno)));
}

absl::Status Install(const Invocation& invocation, const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const fs::path source, PackagedAgent());
  const std::string agent = ContentsOf(source);
  if (agent.empty()) return absl::UnknownError(std::format("Could not read {}.", source.native()));
  ABSL_RETURN_IF_ERROR(PrepareFolder(folder));
  const fs::path target = folder / source.filename();
  const bool changed = ContentsOf(target) != agent;
  if (changed) {
    ABSL_RETURN_IF_ERROR(Replace(target, agent));
  }

  google::protobuf::Struct outcome;
  (*outcome.mutable_fields())["changed"].set_bool_value(changed);
  invocation.Print(outcome, [&] {
    Out() << target.native() << (changed ? " is installed.\n" : " is up to date.\n");
  });
  return absl::OkStatus();
}

}  // namespace

void AddInstallCommand(const Command& program) {
  const auto folder = std::make_shared<std::string>();
  program
      .Add("install-agent", "Copy the agent into a folder, without disturbing jobs that use it",
           {"install-agent lib"},
           [folder](Invocation& invocation) { return Install(invocation, *folder); })
      .app()
      .add_option("FOLDER", *folder, "Where workloads will load it from")
      ->required();
}

}  // namespace gpukeeper::cli
