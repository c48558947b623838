#ifndef GPUKEEPER_SERVER_DAEMON_CONTEXTS_SESSION_H_
#define GPUKEEPER_SERVER_DAEMON_CONTEXTS_SESSION_H_

#include <map>
#include <memory>
#include <string>

#include "server/daemon/admission/admission.h"
#include "server/daemon/workers/worker.h"

namespace gpukeeper {

// A prepared context in one worker, from its start to that worker's end. Calls that take device
// memory have methods here, which pass admission first.
class Session {
 public:
  Session(Admission& admission, std::shared_ptr<Worker> worker, ContextInfo info)
      : admission_(&admission), worker_(std::move(worker)), info_(std::move(info)) {}

  const ContextInfo& info() const { return info_; }
  const std::string& gpu() const { return info_.device.uuid; }

  template <typename Answer, typename Call>
  Async<Answer> Ask(Call call, Deadline deadline) {
    return worker_->Ask<Answer>(gpu(), std::move(call), deadline);
  }

  Async<cuda::Limits> SetLimits(cuda::Limits changes, Deadline deadline);
  Async<BufferInfo> CreateBuffer(std::string id, BufferSpec spec, Deadline deadline);
  Async<BufferInfo> PrefetchBuffer(std::string id, ByteRange range, std::string location,
                                   Deadline deadline);
  Async<> DeleteBuffer(std::string id, Deadline deadline);

 private:
  struct KnownBuffer {
    BufferSpec spec;
    Booking managed;
  };

  Async<uint64_t> StackGrowth(uint64_t stack_size, Deadline deadline);
  Async<Booking> Admit(BufferSpec spec);

  Admission* admission_;
  std::shared_ptr<Worker> worker_;
  ContextInfo info_;
  // Held from admission until the worker's answer is recorded.
  Turns turns_;
  std::map<std::string, KnownBuffer> buffers_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_CONTEXTS_SESSION_H_
