#include "client/cli/completion.h"

#include <map>

#include "absl/strings/str_split.h"
#include "client/cli/terminal.h"
#include "client/cli/words.h"

namespace gpukeeper::cli {
namespace {

const std::map<std::string, std::string>& Scripts() {
  static const std::map<std::string, std::string> kScripts = {
      {"bash", R"(_gpukeeper() {
  mapfile -t COMPREPLY < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _gpukeeper gpukeeper
)"},
      {"zsh", R"zsh(#compdef gpukeeper
_gpukeeper() {
  local -a found=(${(f)"$($words[1] __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _gpukeeper ]]; then _gpukeeper; else compdef _gpukeeper gpukeeper; fi
)zsh"},
      {"fish", R"(function __gpukeeper_complete
    set -l current (commandline -ct)
    gpukeeper __complete (commandline -opc)[2..] "$current"; or __fish_complete_path "$current"
end
complete -c gpukeeper -f -a '(__gpukeeper_complete)'
)"},
  };
  return kScripts;
}

// The values in its help, which reads "{a,b}" or "a|b".
std::vector<std::string> ChoicesOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  if (!type.contains('{') && !type.contains('|')) return {};
  return absl::StrSplit(type.substr(type.find('{') + 1), absl::ByAnyChar(",|}"), absl::SkipEmpty());
}

// Options of the commands above apply too.
std::vector<const CLI::Option*> OptionsOf(const CLI::App* command) {
  std::vector<const CLI::Option*> options;
  for (; command != nullptr; command = command->get_parent())
    options.append_range(command->get_options());
  return options;
}

struct Position {
  CLI::App* command;
  // The option whose value comes next, if any.
  const CLI::Option* option = nullptr;
  size_t positionals = 0;

  void Advance(const std::string& word) {
    if (word == "=") return;  // Bash makes a word of it.
    if (std::exchange(option, nullptr) != nullptr) return;
    if (word.starts_with('-')) {
      for (const CLI::Option* known : OptionsOf(command)) {
        if (known->check_name(word) && known->get_items_expected_max() > 0) option = known;
      }
    } else if (CLI::App* next = command->get_subcommand_no_throw(word)) {
      command = next;
    } else {
      ++positionals;
    }
  }

  std::vector<std::string> Candidates(bool wants_option) const {
    if (option != nullptr) return ChoicesOf(*option);
    std::vector<std::string> found;
    if (wants_option) {
      for (const CLI::Option* known : OptionsOf(command)) {
        for (const std::string& name : known->get_lnames()) found.push_back("--" + name);
      }
      return found;
    }
    const auto expected =
        command->get_options([](const CLI::Option* known) { return known->get_positional(); });
    if (positionals < expected.size()) found = ChoicesOf(*expected[positionals]);
    for (const CLI::App* next : CommandsOf(*command)) found.push_back(next->get_name());
    return found;
  }
};

}  // namespace

void AddCompletionCommand(CLI::App& program) {
  program.add_subcommand("completion", "Print a shell's completion script")
      ->footer(
          "Examples:\n  source <(gpukeeper completion bash)\n  gpukeeper completion fish | source")
      ->add_option_function<std::string>("SHELL",
                                         [](const std::string& shell) {
                                           Out() << Scripts().at(shell);
                                           throw CLI::Success();
                                         })
      ->required()
      ->type_name(CLI::IsMember(Scripts()).get_description())
      ->check(CLI::IsMember(Scripts()).description(""));
}

std::vector<std::string> Complete(CLI::App& program, std::span<const std::string> words) {
  if (words.empty()) return {};
  Position position{&program};
  for (const std::string& word : words.first(words.size() - 1)) position.Advance(word);
  std::vector<std::string> found = position.Candidates(words.back().starts_with('-'));
  std::erase_if(found,
                [&](const std::string& candidate) { return !candidate.starts_with(words.back()); });
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

}  // namespace gpukeeper::cli
