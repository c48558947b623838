#include "client/cli/process_names.h"

#include <string>

namespace gpukeeper::cli {

std::string ProcessName(const std::string& text) {
  const std::string id = text.starts_with("processes/") ? IdOf(text) : text;
  return "processes/" + (id.starts_with("pid-") ? id.substr(4) : id);
}

absl::StatusOr<std::string> FindProcess(Invocation& cli, const std::string& text) {
  v1::GetProcessRequest request;
  request.set_name(ProcessName(text));
  if (request.name().contains('-')) return request.name();
  ABSL_ASSIGN_OR_RETURN(const v1::Process process,
                        Invocation::Await(cli.client().AsyncGetProcess(request)));
  return process.name();
}

std::string PidIn(const std::string& name) {
  const std::string id = IdOf(name);
  return id.substr(0, id.find('-'));
}

}  // namespace gpukeeper::cli
