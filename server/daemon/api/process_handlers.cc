#include "server/daemon/api/convert_processes.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/metrics/counters.h"

namespace gpukeeper::handlers {
namespace {

Async<std::shared_ptr<Agent>> Reach(const Call& call, ProcessKey key) {
  const Result<std::shared_ptr<Agent>> reached = co_await call.agents.Reach(key);
  if (reached || reached.error().reason != Reason::kNoAgent) co_return reached;
  // That it uses no GPU at all says more.
  GK_CO_TRY(co_await call.processes.Get(key, Host::Lane::kMain));
  co_return FailWithNoAgent(key.pid);
}

Async<std::vector<Reclaimed>> Reclaim(const Call& call, std::string_view text,
                                      ReclaimOptions options) {
  if (const Result<ResourceName> device = ParseName("name", text, kDeviceForm)) {
    GK_CO_ASSIGN(std::string gpu, co_await call.inventory.FindUuid(device->root));
    co_return co_await ReclaimFromGpu(call.loop, call.processes, std::move(gpu), options);
  }
  if (!ParseName("name", text, kProcessForm)) {
    co_return Fail(Reason::kInvalidArgument, "name must have the form {} or {}, but is {}.",
                   kProcessForm, kDeviceForm, text.empty() ? "missing" : Quoted(text));
  }
  GK_CO_ASSIGN(const ProcessKey key, ParseProcess("name", text));
  GK_CO_ASSIGN(std::shared_ptr<Agent> agent, co_await Reach(call, key));
  GK_CO_ASSIGN(const Reclaimed reclaimed,
               co_await ReclaimFromProcess(call.processes, std::move(agent), options));
  co_return std::vector(1, reclaimed);
}

// No agent is believed beyond its process's total, or about a GPU that does not exist.
void Count(const Call& call, const std::vector<Reclaimed>& all) {
  for (const Reclaimed& reclaimed : all) {
    uint64_t left = reclaimed.released_bytes;
    for (const Release& release : reclaimed.releases) {
      const std::string uuid = call.inventory.KnownUuid(release.gpu);
      const uint64_t bytes = std::min(left, release.released_bytes);
      if (!uuid.empty()) call.counters.CountReclaimed(uuid, bytes);
      left -= bytes;
    }
  }
}

}  // namespace

Async<v1::ListProcessesResponse> ListProcesses(const Call& call,
                                               const v1::ListProcessesRequest& request) {
  std::string gpu;
  if (!request.device().empty()) {
    GK_CO_ASSIGN(gpu, co_await ResolveDevices(call, "device", request.device()));
  }
  GK_CO_ASSIGN(const ProcessList list, co_await call.processes.List(gpu, Host::Lane::kViewers));
  co_return ToProto(list);
}

Async<v1::Process> GetProcess(const Call& call, const v1::GetProcessRequest& request) {
  GK_CO_ASSIGN(const ProcessKey key, ParseProcess("name", request.name()));
  GK_CO_ASSIGN(const ProcessStatus process, co_await call.processes.Get(key, Host::Lane::kViewers));
  co_return ToProto(process);
}

Async<v1::ReclaimMemoryResponse> ReclaimMemory(const Call& call,
                                               const v1::ReclaimMemoryRequest& request) {
  const ReclaimOptions options{request.validate_only(), call.deadline};
  GK_CO_ASSIGN(const std::vector<Reclaimed> all, co_await Reclaim(call, request.name(), options));
  if (!options.dry_run) Count(call, all);
  co_return ToProto(all);
}

}  // namespace gpukeeper::handlers
