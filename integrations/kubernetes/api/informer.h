#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_INFORMER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_INFORMER_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <ranges>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "integrations/kubernetes/api/kube_api.h"

namespace gpukeeper::kubernetes {

struct CollectionSink {
  // Each object of a list, and then its end.
  std::function<void(const Json&)> list_item;
  std::function<void(bool whole)> list_end;
  std::function<void(const Json&, bool deleted)> change;
};

// Lists a collection, and then follows its changes, until `stop`. `path` has a query. A watch that
// breaks is resumed, unless the server has forgotten that version. A kind that the server does not
// know is an empty collection.
void ListAndWatch(const KubeApi& api, const std::string& path, const CollectionSink& sink,
                  const std::stop_token& stop);

// A copy of a collection, which lags a little. An Object has From(const Json&) and key().
// Thread-safe.
template <typename Object>
class Informer {
 public:
  using Pointer = std::shared_ptr<const Object>;
  // Called with the object's last form, on the informer's thread.
  using OnChange = std::function<void(const Object&, bool deleted)>;

  Informer(const KubeApi& api, std::string path, OnChange on_change = {})
      : on_change_(std::move(on_change)),
        thread_([this, &api, path = std::move(path)](const std::stop_token& stop) {
          ListAndWatch(api, path, Sink(), stop);
        }) {}

  // Whether it has been listed once.
  bool ready() const { return ready_; }

  // Null if there is none.
  Pointer Find(const std::string& key) const {
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.find(key);
    return found == objects_.end() ? nullptr : found->second;
  }

  bool HasKeyStartingWith(const std::string& prefix) const {
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.lower_bound(prefix);
    return found != objects_.end() && found->first.starts_with(prefix);
  }

  std::vector<Pointer> All() const {
    const std::scoped_lock lock(mutex_);
    return objects_ | std::views::values | std::ranges::to<std::vector>();
  }

 private:
  CollectionSink Sink() {
    return {[this](const Json& json) {
              const auto object = std::make_shared<const Object>(Object::From(json));
              listed_[object->key()] = object;
            },
            [this](bool whole) {
              const std::scoped_lock lock(mutex_);
              if (whole) objects_.swap(listed_);
              if (whole) ready_ = true;
              listed_.clear();
            },
            [this](const Json& json, bool deleted) { Change(Object::From(json), deleted); }};
  }

  void Change(const Object& object, bool deleted) {
    std::unique_lock lock(mutex_);
    objects_.erase(object.key());
    if (!deleted) objects_[object.key()] = std::make_shared<const Object>(object);
    lock.unlock();
    if (on_change_) on_change_(object, deleted);
  }

  OnChange on_change_;
  mutable std::mutex mutex_;
  std::map<std::string, Pointer> objects_;
  std::map<std::string, Pointer> listed_;
  std::atomic<bool> ready_ = false;
  std::jthread thread_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_INFORMER_H_
