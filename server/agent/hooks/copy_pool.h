#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_COPY_POOL_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_COPY_POOL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

namespace gpukeeper::agent {

// Threads that share large copies with their caller, and between copies touch a buffer's pages so
// that the copies meet no page fault. A copy lasts tens of microseconds, so the threads spin for a
// moment before they sleep. For one caller at a time.
class CopyPool {
 public:
  // With fewer helpers if the process can have no more threads. Destroy it before unmapping
  // `to_touch`, whose contents it leaves as they are.
  CopyPool(unsigned helpers, std::span<std::byte> to_touch);
  CopyPool(const CopyPool&) = delete;
  CopyPool& operator=(const CopyPool&) = delete;
  ~CopyPool();

  // The two must not overlap. The GPU's transfers take twice as long for memory that is in a CPU's
  // cache, so the copy leaves none of `to` there and, with `evict_source`, none of `from`.
  void Copy(std::byte* to, const std::byte* from, size_t bytes, bool evict_source);

 private:
  void Help();
  // Each is false if there was nothing to do.
  bool CopyAChunk();
  bool TouchSomePages();

  std::byte* to_ = nullptr;
  const std::byte* from_ = nullptr;
  size_t bytes_ = 0;
  bool evict_source_ = false;
  std::atomic<int64_t> chunks_unclaimed_ = 0;
  std::atomic<int64_t> chunks_unfinished_ = 0;
  std::span<std::byte> to_touch_;
  std::atomic<size_t> touched_bytes_ = 0;
  // Changes with each copy, and at the end.
  std::atomic<int> wakeups_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_COPY_POOL_H_
