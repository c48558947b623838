#ifndef GPUKEEPER_TESTS_SUPPORT_FAKE_ROOT_H_
#define GPUKEEPER_TESTS_SUPPORT_FAKE_ROOT_H_

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace gpukeeper {

// A folder of the running test's own, which stands for parts of /proc, /sys or /var.
class FakeRoot {
 public:
  const std::string& path() const { return path_; }

  void Write(const std::string& file, const std::string& text) const {
    const std::filesystem::path whole = path_ + file;
    std::filesystem::create_directories(whole.parent_path());
    std::ofstream(whole) << text;
  }

 private:
  std::string path_ =
      testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_TESTS_SUPPORT_FAKE_ROOT_H_
