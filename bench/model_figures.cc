#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "bench/child.h"
#include "bench/figures.h"
#include "bench/report.h"

namespace gpukeeper::bench {
namespace {

// model_figures.py prints each row's fields with tabs between them, and then an empty line.
Result<> PrintRowsOf(const Setting& setting, const std::string& figure,
                     const std::vector<std::string>& flags) {
  if (setting.simulated) {
    Print({figure, "skipped: PyTorch does not run on the simulator"});
    return {};
  }
  GK_ASSIGN(const Rig rig, Rig::Start(setting, flags));
  GK_ASSIGN(
      const std::unique_ptr<Child> script,
      Child::Start({.words = {"python3", setting.package / "lib/gpukeeper/tests/model_figures.py",
                              figure, setting.package / "bin/gpukeeper", rig.folder() / "api.sock",
                              setting.uuid, setting.quick ? "quick" : "whole"}}));
  while (true) {
    GK_TRY(CheckNotInterrupted());
    GK_ASSIGN(const std::string line, script->ReadLine());
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    if (fields.size() != 6) return script->Wait();
    Print({fields[0], fields[1], fields[2], fields[3], fields[4], fields[5].starts_with("met")});
  }
}

}  // namespace

Result<> MeasureModels(const Setting& setting) {
  return PrintRowsOf(setting, "models", {"--idle_after=100ms"});
}

Result<> MeasureTraining(const Setting& setting) {
  return PrintRowsOf(setting, "training", {"--time_slice=1s"});
}

}  // namespace gpukeeper::bench
