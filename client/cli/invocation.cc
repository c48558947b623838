#include "client/cli/invocation.h"

#include <format>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/exit_code.h"
#include "client/cli/gpu_choice.h"

namespace gpukeeper::cli {
namespace {

using Parts = std::vector<std::string>;

// Whether the parts begin "devices/*/contexts/*".
bool IsResourceName(const Parts& parts) {
  return parts.size() >= 4 && parts[0] == "devices" && parts[2] == "contexts";
}

}  // namespace

void Invocation::Print(const google::protobuf::Message& message,
                       const std::function<void()>& describe) const {
  if (json_) {
    Out() << ToJson(message) << '\n';
  } else {
    describe();
  }
}

absl::StatusOr<std::vector<v1::Device>> Invocation::Devices() {
  if (!devices_) {
    const auto list = Await(client_.AsyncListDevices({}));
    if (list.ok()) {
      devices_ = std::vector(list->devices().begin(), list->devices().end());
    } else {
      devices_ = list.status();
    }
  }
  return *devices_;
}

absl::StatusOr<std::string> Invocation::FindGpu(const std::string& text) {
  const absl::StatusOr<std::vector<v1::Device>> devices = Devices();
  // Without a driver, the daemon still knows the GPUs that have contexts by index and full UUID.
  if (ExitCodeOf(devices.status()) == ExitCode::kUnavailable && !text.empty()) {
    return "devices/" + IdOf(text);
  }
  ABSL_RETURN_IF_ERROR(devices.status());
  ABSL_ASSIGN_OR_RETURN(const v1::Device device, ChooseGpu(text, *devices));
  return device.name();
}

absl::StatusOr<std::string> Invocation::FindContext(const Target& target) {
  const Parts parts = absl::StrSplit(target.path, '/');
  if (IsResourceName(parts) && (parts.size() == 4 || (parts.size() == 5 && parts[4] == "limits"))) {
    if (!target.gpu.empty())
      return absl::InvalidArgumentError("A full name says which GPU it is on. Leave out --gpu.");
    ABSL_ASSIGN_OR_RETURN(const std::string gpu, FindGpu(parts[1]));
    return gpu + "/contexts/" + parts[3];
  }
  if (parts.size() != 1 || target.path.empty()) {
    return absl::InvalidArgumentError(
        std::format("'{}' is not a context. Give its id, with --gpu if need be, or its full name.",
                    target.path));
  }
  if (!target.gpu.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string gpu, FindGpu(target.gpu));
    return gpu + "/contexts/" + target.path;
  }

  v1::ListContextsRequest request;
  request.set_parent("devices/-");
  ABSL_ASSIGN_OR_RETURN(const v1::ListContextsResponse list,
                        Await(client_.AsyncListContexts(request)));
  Parts matches;
  for (const v1::Context& context : list.contexts()) {
    const bool by_pid =
        !context.process().empty() && target.path == std::format("pid-{}", context.pid());
    if (by_pid || IdOf(context.name()) == target.path) matches.push_back(context.name());
  }
  if (matches.size() == 1) return matches[0];
  if (matches.empty() && target.path.starts_with("pid-")) {
    // The daemon knows why: the process has ended, lacks the agent, or has no context.
    v1::GetProcessRequest owner;
    owner.set_name("processes/" + target.path.substr(target.path.find('-') + 1));
    ABSL_ASSIGN_OR_RETURN(const v1::Process process, Await(client_.AsyncGetProcess(owner)));
    ABSL_RETURN_IF_ERROR(Trouble(process.agent()));
    v1::GetContextRequest missing;
    ABSL_ASSIGN_OR_RETURN(const std::string gpu, FindGpu("0"));
    missing.set_name(gpu + "/contexts/" + target.path);
    ABSL_ASSIGN_OR_RETURN(const v1::Context found, Await(client_.AsyncGetContext(missing)));
    return found.name();
  }
  if (matches.empty() && std::ranges::all_of(target.path, absl::ascii_isdigit))
    return absl::NotFoundError(
        std::format("No GPU has a context '{0}'. For a workload's, say pid-{0}.", target.path));
  if (matches.empty()) {
    return absl::NotFoundError(
        std::format("No GPU has a context '{}'. 'gpukeeper context list' shows those there are; "
                    "one ends when left idle.",
                    target.path));
  }
  for (std::string& match : matches) match = GpuLabel(match);
  std::ranges::sort(matches, {},
                    [](const std::string& text) { return std::pair(text.size(), text); });
  return absl::InvalidArgumentError(
      std::format("'{}' is ambiguous: the GPUs {} each have such a context. Say which with --gpu.",
                  target.path, absl::StrJoin(matches, ", ")));
}

absl::StatusOr<std::pair<std::string, std::string>> Invocation::Split(const std::string& collection,
                                                                      const Target& target) {
  Parts parts = absl::StrSplit(target.path, '/');
  const size_t context_parts = IsResourceName(parts) ? 4 : 1;
  const bool has_id =
      IsResourceName(parts) ? parts.size() == 6 && parts[4] == collection : parts.size() == 2;
  if (has_id ? parts.back().empty() : parts.size() != context_parts) {
    return absl::InvalidArgumentError(
        std::format("'{}' is not among a context's {}. Give CONTEXT/ID, or a full name.",
                    target.path, collection));
  }
  const std::string id = has_id ? parts.back() : "";
  parts.resize(context_parts);
  ABSL_ASSIGN_OR_RETURN(const std::string context,
                        FindContext({absl::StrJoin(parts, "/"), target.gpu}));
  return std::pair(context, id);
}

absl::StatusOr<std::string> Invocation::FindIn(const std::string& collection, const Target& target,
                                               const std::string& fallback) {
  ABSL_ASSIGN_OR_RETURN((const auto [context, id]), Split(collection, target));
  if (id.empty() && fallback.empty()) {
    return absl::InvalidArgumentError(std::format(
        "'{0}' is a context. Name one of its {1}, as in {0}/ID.", IdOf(context), collection));
  }
  return std::format("{}/{}/{}", context, collection, id.empty() ? fallback : id);
}

std::string Invocation::GpuLabel(const std::string& name) {
  const Parts parts = absl::StrSplit(name, '/');
  if (parts.size() < 2) return name;
  for (const v1::Device& device : Devices().value_or(std::vector<v1::Device>())) {
    if (device.uuid() == parts[1]) return LabelOf(device);
  }
  return parts[1];
}

}  // namespace gpukeeper::cli
