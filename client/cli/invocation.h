#ifndef GPUKEEPER_CLIENT_CLI_INVOCATION_H_
#define GPUKEEPER_CLIENT_CLI_INVOCATION_H_

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cli/terminal.h"
#include "client/cli/value_text.h"
#include "google/protobuf/message.h"
#include "gpukeeper/client.h"

namespace gpukeeper::cli {

// A context, pool or buffer as it was typed: "CONTEXT", "CONTEXT/ID" or a resource name.
struct Target {
  std::string path;
  // Needed only where several GPUs have a context of that id.
  std::string gpu;
};

// What a command uses: the daemon, the names of things there, and the output's form.
class Invocation {
 public:
  Invocation(Client client, bool json) : client_(std::move(client)), json_(json) {}

  const Client& client() const { return client_; }
  bool json() const { return json_; }

  // Waits, and says so on a terminal if that takes a while.
  template <typename T>
  static absl::StatusOr<T> Await(const Future<T>& call) {
    ShowWaiting([&](std::chrono::milliseconds time) { return call.WaitFor(time); });
    return call.Get();
  }

  // Prints the response as JSON, or else through `describe`. Returns its error, if it is one.
  template <typename T, typename Describe>
  absl::Status Print(const Future<T>& call, Describe describe) const {
    ABSL_ASSIGN_OR_RETURN(const T response, Await(call));
    Print(response, [&] { describe(response); });
    return absl::OkStatus();
  }
  void Print(const google::protobuf::Message& message, const std::function<void()>& describe) const;

  absl::StatusOr<std::vector<v1::Device>> Devices();
  // These return resource names. `text` is as for ChooseGpu.
  absl::StatusOr<std::string> FindGpu(const std::string& text);
  absl::StatusOr<std::string> FindContext(const Target& target);
  // `collection` is "pools" or "buffers". `fallback` is the id if the path has none.
  absl::StatusOr<std::string> FindIn(const std::string& collection, const Target& target,
                                     const std::string& fallback = "");
  // For something new in a context: the context's name, and the id if the path has one.
  absl::StatusOr<std::pair<std::string, std::string>> Split(const std::string& collection,
                                                            const Target& target);

  // The index of the GPU in a resource name, or its UUID if that is unknown.
  std::string GpuLabel(const std::string& name);

 private:
  Client client_;
  bool json_;
  std::optional<absl::StatusOr<std::vector<v1::Device>>> devices_;
};

// What is wrong with a resource, so that the exit code tells of it too.
absl::Status Trouble(const auto& resource, const std::string& prefix = "") {
  if (!resource.has_error()) return absl::OkStatus();
  const v1::Error& error = resource.error();
  return MakeError(absl::StatusCode::kUnavailable, prefix + error.message(), error.reason(),
                   error.driver_error());
}

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_INVOCATION_H_
