#include "core/executor/cgroup_memory.h"

#include "tests/support/fake_root.h"

namespace gpukeeper {
namespace {

TEST(CgroupMemory, TheTightestLevelCountsAndPageCacheDoesNot) {
  const FakeRoot root;
  root.Write("/proc/self/cgroup", "0::/pod/container\n");
  root.Write("/sys/fs/cgroup/pod/container/memory.max", "max\n");
  EXPECT_EQ(CgroupMemoryRoom(root.path()), std::nullopt);
  root.Write("/sys/fs/cgroup/memory.max", "5000\n");
  root.Write("/sys/fs/cgroup/pod/memory.max", "1000\n");
  root.Write("/sys/fs/cgroup/pod/memory.current", "900\n");
  root.Write("/sys/fs/cgroup/pod/memory.stat", "anon 600\ninactive_file 200\n");
  EXPECT_EQ(CgroupMemoryRoom(root.path()), 300);
}

TEST(CgroupMemory, VersionOneWithOnlyTheContainersOwnMounted) {
  const FakeRoot root;
  root.Write("/proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
  root.Write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  root.Write("/sys/fs/cgroup/memory/memory.usage_in_bytes", "400\n");
  EXPECT_EQ(CgroupMemoryRoom(root.path()), 600);
}

}  // namespace

}  // namespace gpukeeper
