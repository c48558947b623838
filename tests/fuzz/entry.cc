#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "common/text.h"
#include "tests/fuzz/targets.h"

// libFuzzer's entry points. An input's first byte picks the target.

namespace {

const std::vector<gpukeeper::fuzz::Target>& Targets() {
  static const auto kTargets = gpukeeper::fuzz::AllTargets();
  return kTargets;
}

}  // namespace

// Puts the seeds into the corpus, which is the first argument.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::filesystem::path corpus = *argc > 1 ? (*argv)[1] : "";
  for (size_t i = 0; i < Targets().size() && std::filesystem::is_directory(corpus); ++i) {
    int number = 0;
    for (const std::string& seed : Targets()[i].seeds)
      std::ofstream(corpus / std::format("{}-{}", Targets()[i].name, ++number))
          << static_cast<char>(i) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (size > 0)
    Targets()[static_cast<unsigned char>(data[0]) % Targets().size()].check({data + 1, size - 1});
  return 0;
}
