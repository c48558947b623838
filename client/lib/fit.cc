#include "gpukeeper/fit.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <tuple>
#include <vector>

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kAnswersLast{2};
constexpr std::chrono::milliseconds kGapOnNode{250};
constexpr size_t kMaxAtOnce = 32;
// So that slow nodes delay no others.
constexpr std::chrono::milliseconds kQuestionCounts{250};
constexpr std::chrono::seconds kMaxAnswer{5};

bool IsUsable(const v1::Device& device, Demand demand) {
  const bool is_taken = device.compute_mode() == v1::Device::EXCLUSIVE_PROCESS &&
                        (device.process_count() > 0 ||
                         device.memory().available_bytes() < device.memory().free_bytes());
  return device.health().schedulable() && device.memory().has_available_bytes() && !is_taken &&
         (demand.device_count == 1 || !device.has_mig_instance());
}

}  // namespace

Fit FitOn(const FleetNode& node, Demand demand) {
  if (!node.live()) return {Fit::Verdict::kNodeDown};
  if (node.state->node().has_error()) return {Fit::Verdict::kNoDriver};
  // It grants no lease on any device.
  if (node.state->node().has_storage_error()) return {Fit::Verdict::kTooFewUsable};
  return FitOn(node.state->devices(), demand);
}

Fit FitOn(const google::protobuf::RepeatedPtrField<v1::Device>& devices, Demand demand) {
  using enum Fit::Verdict;
  Fit fit;
  size_t usable = 0;
  size_t large_enough = 0;
  for (const v1::Device& device : devices) {
    if (!IsUsable(device, demand)) continue;
    const v1::MemoryInfo& memory = device.memory();
    ++usable;
    if (memory.free_bytes() + memory.used_bytes() >= demand.size_bytes) ++large_enough;
    if (memory.available_bytes() - std::min(memory.available_bytes(), device.queued_bytes()) >=
        demand.size_bytes)
      fit.devices.push_back(&device);
  }
  std::ranges::stable_sort(
      fit.devices, {}, [](const v1::Device* device) { return device->memory().available_bytes(); });
  fit.verdict = fit.devices.size() >= demand.device_count ? kFits : kNoRoom;
  if (large_enough < demand.device_count) fit.verdict = kTooSmall;
  if (usable < demand.device_count) fit.verdict = kTooFewUsable;
  return fit;
}

std::vector<ReclaimSurvey::Plan> ReclaimSurvey::Ask(const std::vector<Fleet::NodePtr>& nodes,
                                                    Demand demand,
                                                    std::chrono::milliseconds patience) {
  const Clock::time_point give_up = Clock::now() + patience;
  std::vector<std::optional<Call>> calls(nodes.size());
  // Those asked longest ago go first, so that in a large fleet each gets its turn.
  std::multimap<Clock::time_point, size_t> unasked;
  std::unique_lock lock(mutex_);
  DropOldAnswers();
  for (size_t i = 0; i < nodes.size(); ++i) unasked.emplace(last_asked_[nodes[i]->address], i);
  while (true) {
    std::erase_if(under_way_, [](const Question& question) {
      return Clock::now() > question.time + kQuestionCounts || question.call.WaitFor({});
    });
    std::erase_if(unasked, [&](const auto& entry) {
      return (calls[entry.second] = Begin(*nodes[entry.second], demand)).has_value();
    });
    lock.unlock();
    if (unasked.empty() || Clock::now() >= give_up) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    lock.lock();
  }
  std::vector<Plan> plans;
  plans.reserve(calls.size());
  for (const std::optional<Call>& call : calls) {
    plans.push_back(call && call->WaitFor(give_up - Clock::now())
                        ? call->Get()
                        : MakeError(absl::StatusCode::kDeadlineExceeded,
                                    "The node has not said yet what it could reclaim.",
                                    "DEADLINE_EXCEEDED"));
  }
  return plans;
}

std::optional<ReclaimSurvey::Call> ReclaimSurvey::Begin(const FleetNode& node, Demand demand) {
  const std::tuple key(node.address, demand.size_bytes, demand.device_count, demand.priority,
                       demand.holder_allows_suspend);
  if (const auto known = questions_.find(key); known != questions_.end()) return known->second.call;
  Clock::time_point& last_asked = last_asked_[node.address];
  if (under_way_.size() >= kMaxAtOnce || Clock::now() < last_asked + kGapOnNode)
    return std::nullopt;
  last_asked = Clock::now();
  v1::BatchCreateLeasesRequest request;
  request.mutable_lease()->set_size_bytes(demand.size_bytes);
  request.mutable_lease()->set_priority(demand.priority);
  request.set_holder_allows_suspend(demand.holder_allows_suspend);
  request.set_count(demand.device_count);
  request.set_may_reclaim(true);
  request.set_validate_only(true);
  const Question question{node.client.AsyncBatchCreateLeases(request, {.timeout = kMaxAnswer}),
                          last_asked};
  questions_.emplace(key, question);
  under_way_.push_back(question);
  return question.call;
}

void ReclaimSurvey::DropOldAnswers() {
  const Clock::time_point now = Clock::now();
  std::erase_if(questions_, [&](const auto& entry) {
    return now > entry.second.time + kAnswersLast && entry.second.call.WaitFor({});
  });
  std::erase_if(last_asked_,
                [&](const auto& entry) { return now > entry.second + std::chrono::minutes(10); });
}

}  // namespace gpukeeper
