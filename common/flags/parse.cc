#include "common/flags/parse.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/flags/parse.h"

namespace gpukeeper {

std::vector<char*> ParseFlags(int argc, char** argv) {
  const std::span words(argv, argc);
  static const bool kAsksForHelp =
      words.size() == 2 &&
      std::ranges::contains(std::array<std::string_view, 3>{"--help", "-help", "--helpfull"},
                            words[1]);
  // Abseil exits by itself, with 1.
  std::ignore = std::atexit([] {
    if (kAsksForHelp && std::fflush(nullptr) == 0) std::_Exit(EXIT_SUCCESS);
  });
  return absl::ParseCommandLine(argc, argv);
}

}  // namespace gpukeeper
