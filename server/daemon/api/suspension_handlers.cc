#include <chrono>
#include <utility>

#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_processes.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/suspension/suspender.h"

namespace gpukeeper::handlers {
namespace {

Result<SuspendOptions> OptionsOf(const v1::SuspendProcessRequest& request) {
  using std::chrono::milliseconds;
  SuspendOptions options;
  if (request.has_max_duration()) {
    GK_ASSIGN(options.max_duration, DurationWithin("max_duration", request.max_duration(),
                                                   std::chrono::seconds(1), std::chrono::days(30)));
  }
  if (request.has_lock_timeout()) {
    GK_ASSIGN(const auto timeout, DurationWithin("lock_timeout", request.lock_timeout(),
                                                 milliseconds(1), std::chrono::seconds(60)));
    options.lock_timeout = std::chrono::ceil<milliseconds>(timeout);
  }
  return options;
}

// The work is done, so a reading that fails must not make the call seem to have failed.
asio::awaitable<v1::Process> DescribeAfterwards(const Call& call, ProcessKey key) {
  const Result<ProcessStatus> process = co_await call.processes.Get(key, Host::Lane::kMain);
  if (process) co_return ToProto(*process);
  co_return ToProto(ProcessStatus{.identity = {key}, .error = process.error()});
}

}  // namespace

Async<v1::SuspendProcessResponse> SuspendProcess(const Call& call,
                                                 const v1::SuspendProcessRequest& request) {
  GK_CO_ASSIGN(const ProcessKey key, ParseExactProcess("name", request.name()));
  GK_CO_ASSIGN(const SuspendOptions options, OptionsOf(request));
  Async<Suspended> work = request.validate_only()
                              ? call.suspender.CheckSuspend(key)
                              : call.suspender.Suspend(key, options, call.deadline);
  GK_CO_ASSIGN(const Suspended suspended, co_await std::move(work));
  v1::SuspendProcessResponse response;
  response.set_released_bytes(suspended.released_bytes);
  response.set_moved_bytes(suspended.moved_bytes);
  *response.mutable_process() = co_await DescribeAfterwards(call, key);
  co_return response;
}

Async<v1::ResumeProcessResponse> ResumeProcess(const Call& call,
                                               const v1::ResumeProcessRequest& request) {
  GK_CO_ASSIGN(const ProcessKey named, ParseProcess("name", request.name()));
  GK_CO_ASSIGN(const ProcessStatus process, co_await call.processes.Get(named, Host::Lane::kMain));
  const ProcessKey key = process.identity.key;
  Async<> work = request.validate_only() ? call.suspender.CheckResume(key)
                                         : call.suspender.Resume(key, call.deadline);
  GK_CO_TRY(co_await std::move(work));
  v1::ResumeProcessResponse response;
  *response.mutable_process() = co_await DescribeAfterwards(call, key);
  co_return response;
}

}  // namespace gpukeeper::handlers
