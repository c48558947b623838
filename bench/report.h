#ifndef GPUKEEPER_BENCH_REPORT_H_
#define GPUKEEPER_BENCH_REPORT_H_

#include <string>

namespace gpukeeper::bench {

// Prints the rows of one table as they come.

void PrintHeading();

struct Row {
  std::string figure;
  std::string measured;
  std::string baseline;
  // How the two compare.
  std::string result;
  // A row without one only explains its neighbours.
  std::string target;
  bool met = false;
};
void Print(const Row& row);

std::string FormatTime(double seconds);
// "1.25 x".
std::string FormatRatio(double ratio);

// Rows for the usual targets, from times in seconds.
void PrintRatio(const std::string& figure, double measured, double baseline, double most);
void PrintExcess(const std::string& figure, double measured, double baseline, double most);
void PrintSpeedup(const std::string& figure, double measured, double baseline, double least);

}  // namespace gpukeeper::bench

#endif  // GPUKEEPER_BENCH_REPORT_H_
