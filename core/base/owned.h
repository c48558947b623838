#ifndef GPUKEEPER_CORE_BASE_OWNED_H_
#define GPUKEEPER_CORE_BASE_OWNED_H_

#include <functional>
#include <utility>

namespace gpukeeper {

// Runs a function once, when it goes out of scope or is assigned over. Move-only.
class Cleanup {
 public:
  Cleanup() = default;
  explicit Cleanup(std::move_only_function<void()> action) : action_(std::move(action)) {}
  Cleanup(Cleanup&& other) noexcept : action_(std::exchange(other.action_, nullptr)) {}
  Cleanup& operator=(Cleanup other) noexcept {
    std::swap(action_, other.action_);
    return *this;
  }
  ~Cleanup() {
    if (action_) action_();
  }

 private:
  std::move_only_function<void()> action_;
};

// A handle that is destroyed with this object. Copying out the `Ref` borrows it.
template <typename Ref>
class Owned : public Ref {
 public:
  Owned(Ref ref, Cleanup destroy) : Ref(std::move(ref)), destroy_(std::move(destroy)) {}

 private:
  Cleanup destroy_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_BASE_OWNED_H_
