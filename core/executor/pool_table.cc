#include "core/executor/pool_table.h"

#include <algorithm>

namespace gpukeeper {

Result<PoolTable::Named> PoolTable::Find(const std::string& id) const {
  if (const auto found = named_.find(id); found != named_.end()) return Named{id, found->second};
  if (id != kDefaultPool && id != kCurrentPool) {
    return Fail(Reason::kNotFound,
                "The context has no pool {}. List its pools to see those it has.", Quoted(id));
  }
  GK_ASSIGN(const cuda::PoolRef default_pool, cuda::DefaultPool(*device_));
  GK_ASSIGN(const cuda::PoolRef pool,
            id == kCurrentPool ? cuda::CurrentPool(*device_) : default_pool);
  if (pool == default_pool) return Named{std::string(kDefaultPool), pool};
  for (const auto& [own_id, named] : named_) {
    if (named == pool) return Named{own_id, pool};
  }
  return Named{id, pool};
}

Result<PoolInfo> PoolTable::Create(const std::string& id, uint64_t max_size_bytes,
                                   const cuda::PoolSettings& settings) {
  if (const auto found = created_.find(id); found != created_.end()) {
    if (found->second.max_size_bytes == max_size_bytes &&
        found->second.initial_settings == settings) {
      return Get(id);
    }
    return Fail(
        Reason::kAlreadyExists,
        "The pool {} was created with other settings. Pick another id, or update that pool.",
        Quoted(id));
  }
  if (created_.size() >= kMaxCreatedPoolsPerContext) {
    return Fail(Reason::kQuotaExceeded, "A context can have {} created pools. Delete one first.",
                kMaxCreatedPoolsPerContext);
  }
  GK_ASSIGN(cuda::Pool pool, cuda::CreatePool(*device_, max_size_bytes));
  GK_TRY(ApplyAllOrNone(pool, settings));
  named_.emplace(id, cuda::PoolRef(pool));
  created_.emplace(id, Created{std::move(pool), max_size_bytes, settings});
  return Get(id);
}

Result<PoolInfo> PoolTable::Get(const std::string& id) const {
  GK_ASSIGN(const Named named, Find(id));
  return Describe(named);
}

Result<std::vector<PoolInfo>> PoolTable::List() const {
  GK_ASSIGN(std::vector<PoolInfo> pools, ListKnown());
  GK_ASSIGN(const Named current, Find(std::string(kCurrentPool)));
  if (current.id == kCurrentPool) {
    GK_ASSIGN(pools.emplace_back(), Describe(current));
  }
  return pools;
}

Result<std::vector<PoolInfo>> PoolTable::ListKnown() const {
  GK_ASSIGN(const Named first, Find(std::string(kDefaultPool)));
  std::vector<cuda::PoolRef> seen = {first.pool};
  std::vector<PoolInfo> pools;
  GK_ASSIGN(pools.emplace_back(), Describe(first));
  for (const auto& [id, pool] : named_) {
    // One that is borrowed under two ids must not count twice.
    if (std::ranges::contains(seen, pool)) continue;
    seen.push_back(pool);
    GK_ASSIGN(pools.emplace_back(), Describe({id, pool}));
  }
  return pools;
}

Result<PoolInfo> PoolTable::Update(const std::string& id, const cuda::PoolSettings& changes) const {
  GK_ASSIGN(const Named named, Find(id));
  GK_TRY(ApplyAllOrNone(named.pool, changes));
  return Describe(named);
}

Result<TrimResult> PoolTable::Trim(const std::string& id, uint64_t keep_bytes) const {
  GK_ASSIGN(const Named named, Find(id));
  TrimResult result;
  GK_ASSIGN(result.released_bytes, named.pool.Trim(keep_bytes));
  GK_ASSIGN(result.pool, Describe(named));
  return result;
}

Result<PoolInfo> PoolTable::MakeCurrent(const std::string& id) const {
  // Setting it could undo a change that the workload has just made.
  if (id == kCurrentPool) return Get(id);
  GK_ASSIGN(const Named named, Find(id));
  GK_ASSIGN(const Named current, Find(std::string(kCurrentPool)));
  if (current.id == kCurrentPool && current.pool != named.pool) {
    return Fail(Reason::kInUse,
                "The workload's current pool has no id, so the change could not be undone. The "
                "workload can register that pool.");
  }
  if (current.pool != named.pool) GK_TRY(named.pool.MakeCurrent());
  return Describe(named);
}

Result<PoolInfo> PoolTable::ResetPeaks(const std::string& id) const {
  GK_ASSIGN(const Named named, Find(id));
  GK_TRY(named.pool.ResetPeaks());
  return Describe(named);
}

Result<> PoolTable::Delete(const std::string& id) {
  GK_ASSIGN(const PoolInfo pool, Get(id));
  if (pool.id == kDefaultPool) {
    return Fail(Reason::kInvalidArgument,
                "The default pool cannot be deleted. Trim it to give its memory back.");
  }
  if (pool.usage.used_bytes > 0) {
    return Fail(Reason::kInUse, "The pool {} has {} in buffers. Delete them first.",
                Quoted(pool.id), FormatBytes(pool.usage.used_bytes));
  }
  named_.erase(pool.id);
  created_.erase(pool.id);
  return {};
}

Result<PoolInfo> PoolTable::Describe(const Named& named) const {
  GK_ASSIGN(const cuda::PoolRef current, cuda::CurrentPool(*device_));
  PoolInfo info{.id = named.id, .current = named.pool == current};
  if (const auto found = created_.find(named.id); found != created_.end()) {
    info.max_size_bytes = found->second.max_size_bytes;
  }
  GK_ASSIGN(info.settings, named.pool.GetSettings());
  GK_ASSIGN(info.usage, named.pool.Usage());
  return info;
}

}  // namespace gpukeeper
