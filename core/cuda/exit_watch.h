#ifndef GPUKEEPER_CORE_CUDA_EXIT_WATCH_H_
#define GPUKEEPER_CORE_CUDA_EXIT_WATCH_H_

namespace gpukeeper::cuda {

// The driver tears itself down in an exit handler, and a call into it from then on can crash.

// Adds an exit handler, which runs before those added earlier. It waits up to a second for the
// calls that other threads have under way. False if there is no memory for it.
bool WatchForExit();

// Spans one call. Thread-safe.
class CallUnderWay {
 public:
  CallUnderWay();
  CallUnderWay(const CallUnderWay&) = delete;
  CallUnderWay& operator=(const CallUnderWay&) = delete;
  ~CallUnderWay();

  // Ask once the object exists, and make no call if so.
  static bool ExitHasBegun();
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_EXIT_WATCH_H_
