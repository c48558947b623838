#include "core/executor/pool_table.h"

#include <ranges>

namespace gpukeeper {

Result<PoolTable::Named> PoolTable::Find(const std::string& id) const {
  if (const auto found = created_.find(id); found != created_.end()) {
    return Named{id, found->second.pool};
  }
  if (id == kCurrentPool) {
    GK_ASSIGN(const cuda::PoolRef current, cuda::CurrentPool(*device_));
    for (const auto& [created_id, created] : created_) {
      if (created.pool == current) return Named{created_id, current};
    }
  } else if (id != kDefaultPool) {
    return Fail(Reason::kNotFound,
                "The context has no pool {}. List its pools to see those it has.", Quoted(id));
  }
  GK_ASSIGN(const cuda::PoolRef pool, cuda::DefaultPool(*device_));
  return Named{std::string(kDefaultPool), pool};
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
  created_.emplace(id, Created{std::move(pool), max_size_bytes, settings});
  return Get(id);
}

Result<PoolInfo> PoolTable::Get(const std::string& id) const {
  GK_ASSIGN(const Named named, Find(id));
  return Describe(named);
}

Result<std::vector<PoolInfo>> PoolTable::List() const {
  std::vector<PoolInfo> pools;
  GK_ASSIGN(pools.emplace_back(), Get(std::string(kDefaultPool)));
  for (const std::string& id : created_ | std::views::keys) {
    GK_ASSIGN(pools.emplace_back(), Get(id));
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
  GK_ASSIGN(const Named named, Find(id));
  GK_TRY(named.pool.MakeCurrent());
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
