#include "bench/report.h"

#include <cmath>
#include <cstdio>
#include <format>
#include <print>
#include <string>
#include <string_view>
#include <tuple>

namespace gpukeeper::bench {
namespace {

void PrintCells(const Row& row, std::string_view verdict) {
  std::string line = std::format("{:<52} {:>11} {:>11} {:>10}  {:<14} {}", row.figure, row.measured,
                                 row.baseline, row.result, row.target, verdict);
  line.erase(line.find_last_not_of(' ') + 1);
  std::println("{}", line);
  std::ignore = std::fflush(stdout);
}

}  // namespace

void PrintHeading() { PrintCells({"FIGURE", "GPUKEEPER", "BASELINE", "RESULT", "TARGET"}, ""); }

void Print(const Row& row) {
  const char* verdict = row.met ? "met" : "MISSED";
  PrintCells(row, row.target.empty() ? "" : verdict);
}

std::string FormatTime(double seconds) {
  return std::abs(seconds) < 1e-3 ? std::format("{:.0f} us", seconds * 1e6)
                                  : std::format("{:.2f} ms", seconds * 1e3);
}

std::string FormatRatio(double ratio) {
  return std::format("{:.{}f} x", ratio, std::abs(ratio - 1) < 0.05 ? 3 : 2);
}

void PrintRatio(const std::string& figure, double measured, double baseline, double most) {
  Print({figure, FormatTime(measured), FormatTime(baseline), FormatRatio(measured / baseline),
         std::format("<= {} x", most), measured <= most * baseline});
}

void PrintSpeedup(const std::string& figure, double measured, double baseline, double least) {
  Print({figure, FormatTime(measured), FormatTime(baseline),
         FormatRatio(baseline / measured) + " faster", std::format(">= {} x", least),
         baseline / measured >= least});
}

void PrintExcess(const std::string& figure, double measured, double baseline, double most) {
  Print({figure, FormatTime(measured), FormatTime(baseline),
         (measured < baseline ? "" : "+") + FormatTime(measured - baseline),
         "<= +" + FormatTime(most), measured - baseline <= most});
}

}  // namespace gpukeeper::bench
