// The tables that must stay in step with the protos.

#include <set>

#include "gpukeeper/v1/device_service.pb.h"
#include "gpukeeper/v1/process_service.pb.h"
#include "server/daemon/api/convert.h"
#include "server/daemon/api/rpc/reasons.h"
#include "server/daemon/api/rpc/router.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper {
namespace {

TEST(Router, TakesRolesFromTheProtosAndMissesNoHandler) {
  Router router;
  const Method& read = router.MethodOf(v1::GetProcessRequest::default_instance());
  const Method& change = router.MethodOf(v1::SuspendProcessRequest::default_instance());
  EXPECT_EQ(std::pair(read.required_role, read.is_change), std::pair(Role::kViewer, false));
  EXPECT_EQ(std::pair(change.required_role, change.is_change), std::pair(Role::kUser, true));
  EXPECT_TRUE(FailsWith(router.CheckComplete(), Reason::kInternal, "ListProcesses"));
}

TEST(Reasons, EachHasANameOfItsOwn) {
  std::set<std::string_view> names;
  for (uint16_t reason = 0; reason <= std::to_underlying(Reason::kLast); ++reason) {
    EXPECT_TRUE(names.insert(Publicly(static_cast<Reason>(reason)).name).second) << reason;
  }
}

TEST(Settings, EverySpecHasItsFieldAndItsPlace) {
  cuda::Limits limits;
  for (const cuda::LimitSpec& spec : cuda::kLimitSpecs) {
    EXPECT_EQ(&cuda::SpecOf(spec.key), &spec);
    limits[spec.key] = std::to_underlying(spec.key);
  }
  EXPECT_EQ(FromProto(ToProto({}, limits)), limits);
  EXPECT_EQ(limits.size() + 1, v1::Limits::descriptor()->field_count());

  PoolInfo pool;
  for (const cuda::PoolSettingSpec& spec : cuda::kPoolSettingSpecs) {
    EXPECT_EQ(&cuda::SpecOf(spec.key), &spec);
    pool.settings[spec.key] = spec.is_flag ? std::to_underlying(spec.key) % 2 : UINT64_MAX;
  }
  EXPECT_EQ(FromProto(ToProto({}, pool)), pool.settings);
}

}  // namespace

}  // namespace gpukeeper
