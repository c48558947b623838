#ifndef GPUKEEPER_CLIENT_CLI_FOLLOW_H_
#define GPUKEEPER_CLIENT_CLI_FOLLOW_H_

#include <functional>
#include <iostream>
#include <string>
#include <utility>

#include "client/cli/terminal.h"
#include "gpukeeper/client.h"

namespace gpukeeper::cli {

inline void Warn(const std::string& text) {
  std::cerr << Render({"gpukeeper: " + text, Color::kYellow}, stderr) << '\n';
}

// Runs a watch until `show` returns false. A daemon that was never reached is an error; one that
// goes away is waited for.
template <typename Response>
absl::Status Follow(
    const std::function<Watch(const Observer<Response>&, const CallOptions&)>& start,
    const std::function<bool(const Response&)>& show) {
  const Cancellation stop;
  absl::Status failure;
  enum class Link { kNever, kUp, kDown } link = Link::kNever;
  const auto on_message = [&](const Response& response) {
    if (std::exchange(link, Link::kUp) == Link::kDown) Warn("Connected again.");
    const bool more = show(response);
    if (!Out().flush() || !more) stop.Cancel();
  };
  const auto on_interruption = [&](const absl::Status& why) {
    if (link == Link::kNever) {
      failure = why;
      stop.Cancel();
    } else if (std::exchange(link, Link::kDown) == Link::kUp) {
      Warn(std::string(why.message()) + " Trying again.");
    }
  };
  const absl::Status ended = start({on_message, on_interruption}, {.cancellation = stop}).Wait();
  return stop.cancelled() ? failure : ended;
}

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_FOLLOW_H_
