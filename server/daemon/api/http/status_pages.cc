#include "server/daemon/api/http/status_pages.h"

#include <algorithm>
#include <future>

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kReadingTimeout{1};
constexpr std::chrono::seconds kLoopTimeout{5};

// The version is Prometheus's, and means nothing to other readers.
constexpr const char* kPlainText = "text/plain; version=0.0.4; charset=utf-8";

// Fails unless the driver is usable, the state can be saved and some GPU answers.
Result<> CheckReady(const Inventory& inventory, const Records& records, const Sampler& sampler) {
  if (!inventory.attachment()) return std::unexpected(inventory.attachment().error());
  GK_TRY(records.status());
  if (std::ranges::any_of(sampler.Statuses(), [](const DeviceStatus* status) {
        return status->health.state < Health::State::kUnresponsive;
      }))
    return {};
  return Fail(Reason::kNoDevice, "Every GPU is lost or unresponsive.");
}

}  // namespace

StatusPages::StatusPages(Loop& loop, Sampler& sampler, AuditLog& audit, MetricSources sources,
                         bool needs_driver)
    : loop_(&loop),
      sampler_(&sampler),
      audit_(&audit),
      sources_(sources),
      needs_driver_(needs_driver),
      scrapes_(loop),
      listening_(sampler.listeners().Add([this] { Update(); })) {
  Update();
}

HttpResponse StatusPages::Answer(const Authorizer& authorizer, const HttpRequest& request) {
  const std::string& path = request.path;
  if (path != "/healthz" && path != "/readyz" && path != "/metrics")
    return {404, "The pages are [/healthz, /metrics, /readyz].\n", kPlainText};
  if (request.method != "GET" && request.method != "HEAD")
    return {.status = 405, .headers = {{"Allow", "GET, HEAD"}}};
  // The probes are open to all, since the kubelet has no certificate.
  if (path == "/metrics") {
    const Principal principal = authorizer.Identify(request.names);
    const std::string what = request.method + " " + path;
    if (const Result<> allowed = authorizer.Authorize(principal, what, Role::kViewer); !allowed) {
      audit_->Denial(principal.AsCaller(request.address, request.user_agent), what, "",
                     allowed.error());
      return {403, allowed.error().message + "\n", kPlainText};
    }
  }
  const Result<std::string> text =
      path == "/metrics" ? ReadMetrics() : ReadProbe(path == "/healthz" ? alive_ : ready_);
  return {text ? 200 : 503, text ? *text : text.error().message + "\n", kPlainText};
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
                                   : CheckReady(sources_.inventory, sources_.records, *sampler_);
  if (on_readiness_ && ready.has_value() != ready_.has_value()) on_readiness_(ready.has_value());
  const std::scoped_lock lock(mutex_);
  updated_ = Clock::now();
  ready_ = ready;
  const bool lacks_driver = !stopping_ && !sources_.inventory.attachment();
  const bool needs_restart =
      lacks_driver && (ready.error().reason == Reason::kDriverAccessLost ||
                       (needs_driver_ && ready.error().reason != Reason::kDriverDetached));
  alive_ = needs_restart ? ready : Result<>();
}

Result<std::string> StatusPages::ReadProbe(const Result<>& verdict) {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() > updated_ + kMaxLoopSilence)
    return Fail(Reason::kInternal,
                "The daemon's main loop has been stuck for over {}. Restart the daemon.",
                kMaxLoopSilence);
  GK_TRY(verdict);
  return "ok\n";
}

Result<std::string> StatusPages::ReadMetrics() {
  const auto text = std::make_shared<std::promise<std::string>>();
  std::future<std::string> scraped = text->get_future();
  const auto scrape = [this]() -> Async<std::string> {
    co_await sampler_->Refresh("", Clock::now() + kReadingTimeout);
    co_return Scrape(sources_);
  };
  Spawn(*loop_, [this, text, scrape]() -> Async<> {
    GK_CO_ASSIGN(std::string page, co_await scrapes_.JoinNext({}, scrape).Wait(kNoDeadline));
    text->set_value(std::move(page));
    co_return Result<>();
  });
  if (scraped.wait_for(kLoopTimeout) == std::future_status::ready) return scraped.get();
  return Fail(Reason::kBusy, "The daemon is too busy to gather its metrics. Try again later.");
}

}  // namespace gpukeeper
