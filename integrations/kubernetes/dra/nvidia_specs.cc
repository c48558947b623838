#include "integrations/kubernetes/dra/nvidia_specs.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "core/base/text_file.h"

namespace gpukeeper::kubernetes {

bool NvidiaSpecs::Has(const std::string& device) {
  if (std::chrono::steady_clock::now() >= next_read_) Read();
  const size_t equals = device.find('=');
  return folders_.empty() || std::ranges::any_of(texts_, [&](const std::string& text) {
           return text.contains("kind:" + device.substr(0, equals)) &&
                  text.contains("name:" + device.substr(equals + 1));
         });
}

void NvidiaSpecs::Read() {
  next_read_ = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  texts_.clear();
  for (const std::string& folder : folders_) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      if (entry->path().extension() != ".json" && entry->path().extension() != ".yaml") continue;
      std::string& text = texts_.emplace_back(ReadTextFile(entry->path()).value_or(""));
      // Both forms then read alike.
      std::erase_if(text, [](char letter) { return std::string_view(" \t\"'").contains(letter); });
    }
  }
}

}  // namespace gpukeeper::kubernetes
