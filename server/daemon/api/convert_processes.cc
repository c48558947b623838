#include "server/daemon/api/convert_processes.h"

#include "server/daemon/api/convert.h"
#include "server/daemon/api/names.h"

namespace gpukeeper {
namespace {

std::string ContextName(const std::string& gpu, const ProcessKey& key) {
  return FormatName(kContextForm, {gpu, std::string(kWorkloadIdStart) + key.Format()});
}

void WriteIdentity(const ProcessIdentity& identity, v1::Process& out) {
  if (identity.container_pid) out.set_container_pid(*identity.container_pid);
  *out.mutable_start_time() = ToProto(identity.start_time);
  out.set_command(identity.command);
  if (identity.user_id) out.set_user_id(*identity.user_id);
  out.set_user(identity.user);
  out.set_container_id(identity.container.id);
  out.set_pod_uid(identity.container.pod_uid);
  out.set_pod_namespace(identity.pod.name_space);
  out.set_pod_name(identity.pod.name);
}

v1::Agent AgentToProto(const Agent& agent, const std::optional<Error>& error) {
  v1::Agent out;
  out.set_version(agent.release());
  for (const Permission permission : agent.permissions().granted)
    out.add_allowed(kPermissionNames.at(std::to_underlying(permission)));
  for (const std::string& word : agent.permissions().unknown) out.add_unknown_permissions(word);
  if (error) *out.mutable_error() = ToProto(*error);
  return out;
}

v1::ProcessReclaim ReclaimToProto(const Reclaimed& reclaimed) {
  v1::ProcessReclaim out;
  out.set_name(NameOf(reclaimed.process));
  if (reclaimed.error) {
    *out.mutable_error() = ToProto(*reclaimed.error);
    return out;
  }
  out.set_released_bytes(reclaimed.released_bytes);
  if (reclaimed.before_used_bytes) out.set_before_used_bytes(*reclaimed.before_used_bytes);
  if (reclaimed.after_used_bytes) out.set_after_used_bytes(*reclaimed.after_used_bytes);
  out.set_note(reclaimed.note);
  for (const Release& release : reclaimed.releases) {
    v1::ReclaimSource& source = *out.add_sources();
    source.set_kind(Numbered(release.source, v1::ReclaimSource::Kind_MAX));
    source.set_id(release.id);
    if (!release.gpu.empty()) source.set_device(FormatName(kDeviceForm, {release.gpu}));
    // A source that could not be read has only a note.
    if (release.cached_bytes > 0 || release.released_bytes > 0 || release.note.empty()) {
      source.set_cached_bytes(release.cached_bytes);
      source.set_released_bytes(release.released_bytes);
    }
    source.set_note(release.note);
  }
  return out;
}

}  // namespace

std::string NameOf(const ProcessKey& key) { return FormatName(kProcessForm, {key.Format()}); }

Result<ProcessKey> ParseProcess(std::string_view field, std::string_view text) {
  GK_ASSIGN(const ResourceName name, ParseName(field, text, kProcessForm));
  return ProcessKey::Parse(name.root);
}

Result<ProcessKey> ParseExactProcess(std::string_view field, std::string_view text) {
  GK_ASSIGN(const ProcessKey key, ParseProcess(field, text));
  if (key.start) return key;
  return Fail(Reason::kInvalidArgument,
              "{} must have the form processes/PID-START, since a pid can be reused, but is {}. "
              "GetProcess gives the full name.",
              field, Quoted(text));
}

v1::Process ToProto(const SuspensionRecord& suspension) {
  v1::Process out = ToProto(ProcessIdentity{{suspension.process.pid}});
  out.set_name(NameOf(suspension.process));
  out.set_state(Numbered(suspension.state, v1::Process::State_MAX));
  if (suspension.state == SuspensionRecord::State::kRunning) return out;
  v1::Suspension& shown = *out.mutable_suspension();
  shown.set_device(FormatName(kDeviceForm, {suspension.gpu}));
  shown.set_size_bytes(suspension.size_bytes);
  *shown.mutable_start_time() = ToProto(suspension.start_time);
  if (suspension.due) *shown.mutable_due_time() = ToProto(WallTimeOf(*suspension.due));
  if (!suspension.lease_id.empty()) shown.set_lease(FormatName(kLeaseForm, {suspension.lease_id}));
  if (suspension.error) *shown.mutable_error() = ToProto(*suspension.error);
  shown.set_wanted(suspension.wanted);
  shown.set_asleep(suspension.asleep);
  return out;
}

v1::Process ToProto(const ProcessIdentity& identity) {
  v1::Process out;
  out.set_name(NameOf(identity.key));
  out.set_pid(identity.key.pid);
  if (identity.start_time != WallTime()) WriteIdentity(identity, out);
  return out;
}

v1::Process ToProto(const ProcessStatus& process) {
  const ProcessKey& key = process.identity.key;
  v1::Process out = ToProto(process.identity);
  if (process.error) {
    *out.mutable_error() = ToProto(*process.error);
  } else {
    out.set_state(v1::Process::RUNNING);
  }
  if (process.suspension) out.MergeFrom(ToProto(*process.suspension));
  if (process.agent) {
    *out.mutable_agent() = AgentToProto(*process.agent, process.agent_error);
    const auto last_call = process.agent->last_description().activity.last_call;
    if (last_call && !process.agent_error)
      *out.mutable_last_cuda_call_time() = ToProto(WallTimeOf(*last_call));
  }
  out.set_may_have_more_reclaimable(process.has_unseen_caches);
  for (const auto& [gpu, on_gpu] : process.gpus) {
    v1::ProcessDevice& device = *out.add_devices();
    device.set_device(FormatName(kDeviceForm, {gpu}));
    for (const nvml::ProcessKind kind : on_gpu.use.kinds)
      device.add_kinds(Numbered(kind, v1::ProcessDevice::Kind_MAX));
    if (on_gpu.use.bytes) {
      device.set_used_bytes(*on_gpu.use.bytes);
      out.set_used_bytes(out.used_bytes() + device.used_bytes());
    }
    if (!on_gpu.cached_bytes) continue;
    device.set_context(ContextName(gpu, key));
    if (*on_gpu.cached_bytes > 0 || !process.has_unseen_caches) {
      device.set_reclaimable_bytes(*on_gpu.cached_bytes);
      out.set_reclaimable_bytes(SaturatingAdd(out.reclaimable_bytes(), device.reclaimable_bytes()));
    }
  }
  return out;
}

v1::ListProcessesResponse ToProto(const ProcessList& list) {
  v1::ListProcessesResponse out;
  for (const ProcessStatus& process : list.processes) *out.add_processes() = ToProto(process);
  for (const GpuUsage& usage : list.gpus) {
    v1::DeviceUsage& device = *out.add_devices();
    device.set_device(FormatName(kDeviceForm, {usage.gpu}));
    if (usage.unattributed_bytes) device.set_unattributed_bytes(*usage.unattributed_bytes);
    if (usage.error) *device.mutable_error() = ToProto(*usage.error);
  }
  if (list.pid_error) *out.mutable_error() = ToProto(*list.pid_error);
  return out;
}

v1::Context ToProto(const WorkloadContextStatus& context) {
  v1::Context out;
  out.set_name(ContextName(context.gpu, context.process));
  out.set_state(context.error ? v1::Context::UNREACHABLE : v1::Context::READY);
  out.set_pid(context.process.pid);
  out.set_process(NameOf(context.process));
  if (context.error) *out.mutable_error() = ToProto(*context.error);
  return out;
}

v1::ReclaimMemoryResponse ToProto(const std::vector<Reclaimed>& all) {
  v1::ReclaimMemoryResponse out;
  for (const Reclaimed& reclaimed : all) {
    *out.add_processes() = ReclaimToProto(reclaimed);
    out.set_released_bytes(SaturatingAdd(out.released_bytes(), reclaimed.released_bytes));
  }
  if (all.empty()) {
    out.set_released_bytes(0);
    out.set_note("No process uses the GPU.");
  } else if (out.released_bytes() == 0) {
    const std::string& first = all[0].error ? all[0].error->message : all[0].note;
    out.set_note(
        all.size() == 1
            ? first
            : "No process had anything to give, or allowed it. Each one's entry says which.");
  }
  return out;
}

}  // namespace gpukeeper
