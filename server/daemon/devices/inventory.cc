#include "server/daemon/devices/inventory.h"

#include <algorithm>

#include "absl/log/log.h"
#include "server/daemon/devices/selector.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kCheckInterval{1};

// `unloader` ends the library, since that can block too.
Result<Inventory::Attachment> LoadDriver(BlockingThread& unloader) {
  GK_ASSIGN(std::unique_ptr<nvml::Nvml> nvml, nvml::Nvml::Load());
  GK_ASSIGN(nvml::DriverInfo driver, nvml->ReadDriverInfo());
  if (driver.device_count == 0) {
    return Fail(Reason::kNoDevice,
                "The NVIDIA driver shows no GPU. In a container, set NVIDIA_VISIBLE_DEVICES=all.");
  }
  const auto unload = [&unloader](const nvml::Nvml* unused) {
    unloader.Post([owned = std::unique_ptr<const nvml::Nvml>(unused)] {});
  };
  return Inventory::Attachment{std::move(driver), {nvml.release(), unload}};
}

}  // namespace

Inventory::Inventory(Loop& loop)
    : loop_(&loop),
      driver_thread_(loop),
      attachment_(Fail(Reason::kBusy, "The NVIDIA driver is still loading. Try again shortly.")) {}

Async<> Inventory::Follow(std::function<void(bool)> on_change) {
  while (true) {
    const bool was_usable = attachment_.has_value();
    if (!was_usable) {
      Publish(co_await Attach());
    } else if (const Result<> checked = co_await CheckAttachment(*attachment_); !checked) {
      Publish(std::unexpected(checked.error()));
    }
    if (attachment_.has_value() != was_usable) on_change(!was_usable);
    first_attempt_.Resolve({});
    co_await Sleep(kCheckInterval);
  }
}

Async<Inventory::Attachment> Inventory::Attached() const {
  if (!first_attempt_.done())
    std::ignore = co_await first_attempt_.Wait(Clock::now() + 2 * Gpu::kPatience);
  co_return attachment_;
}

Async<std::shared_ptr<Gpu>> Inventory::Find(std::string selector) const {
  GK_CO_ASSIGN(const DeviceSelector parsed, DeviceSelector::Parse(selector));
  GK_CO_ASSIGN(const Attachment attachment, co_await Attached());
  for (const std::shared_ptr<Gpu>& gpu : attachment.gpus) {
    if (parsed.Matches(gpu->index(), gpu->identity())) co_return gpu;
  }
  co_return Fail(Reason::kNotFound,
                 "This node has no GPU {}. List its devices to see the {} that it has.",
                 Quoted(selector), attachment.gpus.size());
}

Async<std::string> Inventory::FindUuid(std::string selector) const {
  GK_CO_ASSIGN(const DeviceSelector parsed, DeviceSelector::Parse(selector));
  const Result<std::shared_ptr<Gpu>> gpu = co_await Find(selector);
  if (!gpu || !(*gpu)->identity()) {
    for (const auto& [index, identity] : last_known_) {
      if (parsed.Matches(index, identity)) co_return identity.uuid;
    }
  }
  GK_CO_TRY(gpu);
  GK_CO_ASSIGN(nvml::Identity identity, co_await (*gpu)->Identify());
  co_return std::move(identity.uuid);
}

bool Inventory::Knows(std::string_view uuid) const {
  return std::ranges::any_of(last_known_,
                             [&](const auto& entry) { return entry.second.uuid == uuid; });
}

Async<Inventory::Attachment> Inventory::Attach() {
  const auto loaded = driver_thread_.Run([this] {
    simulated_ = nvml::Nvml::IsSimulated();
    return LoadDriver(driver_thread_);
  });
  GK_CO_ASSIGN(Attachment attachment, co_await loaded.Wait(kNoDeadline));
  for (unsigned index = 0; index < attachment.driver.device_count; ++index) {
    attachment.gpus.push_back(std::make_shared<Gpu>(*loop_, attachment.nvml, index));
  }
  std::ignore = co_await IdentifyAll(attachment.gpus);
  co_return attachment;
}

Async<> Inventory::CheckAttachment(Attachment attachment) {
  const auto counted =
      driver_thread_.Run([nvml = attachment.nvml] { return nvml->CountDevices(); });
  GK_CO_ASSIGN(const unsigned count, co_await counted.Wait(kNoDeadline));
  if (count != attachment.gpus.size()) {
    co_return Fail(Reason::kBusy, "The number of GPUs has changed. Try again shortly.");
  }
  co_return co_await IdentifyAll(attachment.gpus);
}

Async<> Inventory::IdentifyAll(std::vector<std::shared_ptr<Gpu>> gpus) {
  std::vector<Promise<nvml::Identity>> attempts;
  for (const std::shared_ptr<Gpu>& gpu : gpus) {
    if (!gpu->identity()) attempts.push_back(Spawn(*loop_, [gpu] { return gpu->Identify(); }));
  }
  // A GPU that fails stays listed, and is tried again at the next check.
  for (const auto& attempt : attempts) std::ignore = co_await attempt.Wait(kNoDeadline);
  for (const std::shared_ptr<Gpu>& gpu : gpus) {
    if (gpu->identity()) last_known_[gpu->index()] = *gpu->identity();
  }
  co_return Result<>();
}

void Inventory::Publish(Result<Attachment> attachment) {
  if (attachment) {
    pid_namespace_ = attachment->driver.pid_namespace;
    LOG(INFO) << "Driver " << attachment->driver.version << " has " << attachment->gpus.size()
              << (simulated_ ? " simulated" : "") << " GPU(s).";
  } else if (attachment_ || attachment_.error().message != attachment.error().message) {
    LOG(WARNING) << "Not serving, and trying again every second. " << attachment.error().message;
  }
  attachment_ = std::move(attachment);
}

}  // namespace gpukeeper
