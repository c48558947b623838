#ifndef GPUKEEPER_TESTS_SUPPORT_RESULT_MATCHERS_H_
#define GPUKEEPER_TESTS_SUPPORT_RESULT_MATCHERS_H_

#include <gtest/gtest.h>

#include <stdexcept>

#include "core/base/error.h"

namespace gpukeeper {

// The result's value. An error fails the test.
template <typename T>
T Must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message + " " + result.error().driver_error);
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

template <typename T>
testing::AssertionResult FailsWith(const Result<T>& result, Reason reason,
                                   std::string_view saying = "") {
  if (result) return testing::AssertionFailure() << "it succeeded";
  const Error& error = result.error();
  if (error.reason == reason && error.message.contains(saying)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "reason " << std::to_underlying(error.reason) << ": " << error.message;
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_TESTS_SUPPORT_RESULT_MATCHERS_H_
