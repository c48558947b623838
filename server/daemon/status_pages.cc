#include "server/daemon/status_pages.h"

#include <algorithm>
#include <future>

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kReadingPatience{1};
constexpr std::chrono::seconds kLoopPatience{5};

// Fails unless the driver is usable and some GPU answers.
Result<> CheckReady(const Inventory& inventory, const Sampler& sampler) {
  if (!inventory.attachment()) return std::unexpected(inventory.attachment().error());
  if (std::ranges::any_of(sampler.Statuses(), [](const DeviceStatus* status) {
        return status->health.state < Health::State::kUnresponsive;
      }))
    return {};
  return Fail(Reason::kNoDevice, "Every GPU is lost or unresponsive.");
}

}  // namespace

StatusPages::StatusPages(Loop& loop, Sampler& sampler, MetricSources sources)
    : loop_(&loop),
      sampler_(&sampler),
      sources_(sources),
      listening_(sampler.listeners().Add([this] { Update(); })) {
  Update();
}

std::map<std::string, HttpServer::Page> StatusPages::Pages() {
  return {{"/healthz", {[this] { return Read(alive_); }}},
          {"/readyz", {[this] { return Read(ready_); }}},
          {"/metrics", {.read = [this] { return ReadMetrics(); }, .for_viewers = true}}};
}

void StatusPages::OnReadiness(std::function<void(bool)> listener) {
  on_readiness_ = std::move(listener);
  on_readiness_(ready_.has_value());
}

void StatusPages::BeginShutdown() {
  stopping_ = true;
  Update();
}

void StatusPages::Update() {
  const Result<> ready = stopping_ ? Fail(Reason::kShuttingDown, "The daemon is shutting down.")
                                   : CheckReady(sources_.inventory, *sampler_);
  if (on_readiness_ && ready.has_value() != ready_.has_value()) on_readiness_(ready.has_value());
  const std::scoped_lock lock(mutex_);
  ready_ = ready;
  // The one fault that a new container cures.
  alive_ = !ready && ready.error().reason == Reason::kDriverAccessLost ? ready : Result<>();
}

Result<std::string> StatusPages::Read(const Result<>& verdict) {
  const std::scoped_lock lock(mutex_);
  GK_TRY(verdict);
  return "ok\n";
}

Result<std::string> StatusPages::ReadMetrics() {
  const auto text = std::make_shared<std::promise<std::string>>();
  std::future<std::string> scraped = text->get_future();
  Spawn(*loop_, [this, text]() -> Async<> {
    co_await sampler_->Refresh("", Clock::now() + kReadingPatience);
    text->set_value(Scrape(sources_));
    co_return Result<>();
  });
  if (scraped.wait_for(kLoopPatience) == std::future_status::ready) return scraped.get();
  return Fail(Reason::kBusy, "The daemon is too busy to gather its metrics. Try again later.");
}

}  // namespace gpukeeper
