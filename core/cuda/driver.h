#ifndef GPUKEEPER_CORE_CUDA_DRIVER_H_
#define GPUKEEPER_CORE_CUDA_DRIVER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/error.h"
#include "core/base/owned.h"
#include "core/cuda/api.h"
#include "core/cuda/exit_watch.h"

namespace gpukeeper::cuda {

void PrintToStderr(const Error& error);

struct DriverOptions {
  std::string library = "libcuda.so.1";
  // False saves cuInit's 100 ms, for a caller that only suspends other processes.
  bool initialize = true;
  // Told of errors in destructors, which have nowhere to return them.
  std::function<void(const Error&)> on_cleanup_error = PrintToStderr;
};

// The CUDA driver, loaded and initialized. Thread-safe. It must outlive all that is made from it.
class Driver {
 public:
  // Fails with kDriverNotFound, kDriverTooOld, kDriverSymbolMissing, kDriverMismatch or kNoDevice.
  static Result<std::unique_ptr<Driver>> Load(DriverOptions options = {});

  // The newest CUDA version that the driver supports: 12020 for 12.2.
  int version() const { return version_; }

  // Calls the driver. `attempt` completes the sentence "Could not ...".
  template <typename Function, typename... Args>
  Result<> Call(std::string_view attempt, EntryPoint<Function> Api::* entry, Args... args) const {
    const CallUnderWay call;
    if (CallUnderWay::ExitHasBegun()) {
      return Fail(Reason::kShuttingDown, "Could not {}: the process is exiting.", attempt);
    }
    const auto& [name, function] = api_.*entry;
    if (function == nullptr) return FailWithMissingSymbol(attempt, name);
    return Check(function(args...), attempt);
  }

  // Makes the call when the returned object is destroyed.
  template <typename Function, typename... Args>
  Cleanup CallLater(const char* attempt, EntryPoint<Function> Api::* entry, Args... args) const {
    return Cleanup([=, this] { ReportCleanup(Call(attempt, entry, args...)); });
  }

  void ReportCleanup(const Result<>& result) const;

 private:
  Driver(DriverOptions options, int version) : options_(std::move(options)), version_(version) {}

  Result<> Check(CUresult code, std::string_view attempt) const;

  DriverOptions options_;
  int version_;
  Api api_;
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_DRIVER_H_
