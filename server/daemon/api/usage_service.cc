#include <algorithm>

#include "server/daemon/api/convert.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/api/names.h"

namespace gpukeeper {
namespace {

struct UsageHandlers {
  Async<v1::GetUsageResponse> GetUsage(const Call& call, const v1::GetUsageRequest& request) const {
    constexpr double kMibSecondsInAGibHour = 1024.0 * 3600;
    // The year 2200, which is within what the clock can hold.
    constexpr int64_t kLatestSecond = 7'258'118'400;
    if (!v1::GetUsageRequest::Grouping_IsValid(request.group_by()))
      co_return Fail(Reason::kInvalidArgument, "group_by must be OWNER, POD, DEVICE or JOB.");
    const auto grouping = static_cast<UsageReport::Grouping>(std::max(0, request.group_by() - 1));
    const WallTime since(std::chrono::seconds(
        std::clamp<int64_t>(request.start_time().seconds(), 0, kLatestSecond)));
    GK_CO_ASSIGN(const UsageReport report,
                 co_await history.ReadUsage(call.caller.Key(), since, grouping));
    v1::GetUsageResponse response;
    for (const auto& [key, amounts] : report.rows) {
      v1::Usage& usage = *response.add_usages();
      usage.set_key(grouping == UsageReport::Grouping::kGpu ? FormatName(kDeviceForm, {key})
                                                            : Printable(key, 320));
      usage.set_leased_gib_hours(amounts.leased / kMibSecondsInAGibHour);
      usage.set_used_gib_hours(amounts.used / kMibSecondsInAGibHour);
      usage.set_idle_gib_hours(amounts.idle / kMibSecondsInAGibHour);
    }
    if (report.start_time) *response.mutable_start_time() = ToProto(*report.start_time);
    response.set_truncated(report.truncated);
    co_return response;
  }

  History& history;
};

}  // namespace

void AddUsageHandlers(Router& router, History& history) {
  router.Add(UsageHandlers{history}, &UsageHandlers::GetUsage);
}

}  // namespace gpukeeper
