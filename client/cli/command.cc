#include "client/cli/command.h"

#include <charconv>
#include <format>

#include "absl/strings/match.h"
#include "common/limits.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

// `parse` returns a std::expected, whose error becomes the option's.
template <typename Set, typename Parse>
CLI::Option* AddParsed(CLI::App& app, const std::string& name, const Set& set,
                       const std::string& help, const Parse& parse) {
  const auto take = [=](const std::string& text) {
    const auto value = parse(text);
    if (!value) throw CLI::ValidationError(name, value.error());
    set(*value);
  };
  return app.add_option_function<std::string>(name, take, help);
}

std::expected<uint64_t, std::string> ParseCount(std::string_view text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error == std::errc() && end == text.end()) return count;
  return std::unexpected("'" + std::string(text) + "' is not a whole number");
}

}  // namespace

Command Command::Group(const std::string& name, const std::string& summary) const {
  CLI::App* group = app_->add_subcommand(name, summary);
  group->alias(name.ends_with('s') ? name.substr(0, name.size() - 1) : name + "s");
  group->footer("Each subcommand's --help has examples.");
  return {*group, *chosen_};
}

Command Command::Add(const std::string& name, const std::string& summary,
                     const std::vector<std::string>& examples, Action action) const {
  std::string footer = "Examples:";
  for (const std::string& example : examples) footer += "\n  gpukeeper " + example;
  CLI::App* command = app_->add_subcommand(name, summary);
  command->footer(footer);
  command->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
  return {*command, *chosen_};
}

const Command& Command::On(Target& target, const std::string& form, const std::string& help) const {
  app_->add_option(form, target.path, help + ", or its full name")->required()->type_name("");
  app_->add_option("-g,--gpu", target.gpu,
                   std::string(kGpuHelp) + ". Needed only if several have such a context")
      ->type_name("GPU");
  return *this;
}

const Command& Command::OnGpu(std::string& gpu) const {
  app_->add_option("GPU,-g,--gpu", gpu, kGpuHelp)->type_name("");
  return *this;
}

const Command& Command::OnContext(Target& target) const {
  return On(target, "CONTEXT", "The context's id, as in scratch or a workload's pid-4242");
}

CLI::Option* Command::Size(const std::string& name, const std::function<void(uint64_t)>& set,
                           const std::string& help, const std::string& word,
                           uint64_t its_value) const {
  const auto parse = [=](const std::string& text) {
    if (word.empty()) return ParseSize(text);
    return (absl::EqualsIgnoreCase(text, word) ? its_value : ParseSize(text))
        .transform_error(
            [&](const std::string& why) { return std::format("{}; or give '{}'", why, word); });
  };
  return AddParsed(*app_, name, set, help, parse)->type_name("SIZE");
}

CLI::Option* Command::JobSize(const std::string& name, const std::function<void(uint64_t)>& set,
                              const std::string& help) const {
  return AddParsed(*app_, name, set, help, ParseJobSize)->type_name("SIZE");
}

CLI::Option* Command::Count(const std::string& name, const std::function<void(uint64_t)>& set,
                            const std::string& help) const {
  return AddParsed(*app_, name, set, help, ParseCount)->type_name("COUNT");
}

CLI::Option* Command::Duration(const std::string& name,
                               const std::function<void(std::chrono::milliseconds)>& set,
                               const std::string& help) const {
  return AddParsed(*app_, name, set, help, ParseDuration)->type_name("TIME");
}

CLI::Option* Command::GpuCount(const std::function<void(uint32_t)>& set,
                               const std::string& help) const {
  const auto check_and_set = [set](uint64_t count) {
    if (count < 1 || count > kLargestBatch)
      throw CLI::ValidationError("--gpus", std::format("give 1 to {}", kLargestBatch));
    set(static_cast<uint32_t>(count));
  };
  return Count("--gpus", check_and_set, help);
}

}  // namespace gpukeeper::cli
