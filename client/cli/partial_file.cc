#include "client/cli/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <format>

namespace gpukeeper::cli {
namespace {

std::atomic<const char*> unfinished = nullptr;

void RemoveAndDie(int signal) {
  if (const char* path = unfinished) unlink(path);
  std::ignore = std::signal(signal, SIG_DFL);
  std::ignore = std::raise(signal);
}

}  // namespace

PartialFile::PartialFile(std::string target)
    : target_(std::move(target)), path_(std::format("{}.{}.partial", target_, getpid())) {
  unfinished = path_.c_str();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // As under nohup, one that is ignored stays so.
    if (std::signal(signal, RemoveAndDie) == SIG_IGN) std::ignore = std::signal(signal, SIG_IGN);
  }
}

PartialFile::~PartialFile() {
  unlink(path_.c_str());
  unfinished = nullptr;
}

bool PartialFile::Commit() const {
  const int file = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool synced = fsync(file) == 0;
  close(file);
  return synced && std::rename(path_.c_str(), target_.c_str()) == 0;
}

}  // namespace gpukeeper::cli
