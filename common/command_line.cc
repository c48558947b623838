#include "common/command_line.h"

namespace gpukeeper {
namespace {

std::string FileNameOf(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

std::string ScriptOf(std::span<const std::string> words) {
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word.find_first_of(" =") != std::string::npos) continue;
    if (word.ends_with(".py") || word.ends_with(".sh")) return FileNameOf(word);
    if (words[i - 1] == "-m" && i >= 2 && FileNameOf(words[i - 2]).starts_with("python"))
      return word;
  }
  return "";
}

std::string SummarizeCommand(std::span<const std::string> words) {
  if (words.empty()) return "";
  // A program that sets its own title may put anything after the first space.
  const std::string program = FileNameOf(words[0].substr(0, words[0].find(' ')));
  const std::string script = ScriptOf(words);
  return script.empty() ? program : program + " " + script;
}

}  // namespace gpukeeper
