#ifndef GPUKEEPER_CLIENT_CLI_TERMINAL_H_
#define GPUKEEPER_CLIENT_CLI_TERMINAL_H_

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <ostream>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gpukeeper::cli {

enum class Color { kPlain = 0, kBold = 1, kRed = 31, kGreen = 32, kYellow = 33 };

struct Cell {
  // NOLINTBEGIN(google-explicit-constructor): so that rows read as lists of text.
  Cell(std::string text, Color color = Color::kPlain) : text(std::move(text)), color(color) {}
  Cell(const char* text) : text(text) {}
  // NOLINTEND(google-explicit-constructor)

  std::string text;
  Color color = Color::kPlain;
};
using Row = std::vector<Cell>;

// Where commands print: standard output, unless this thread has a CapturedOutput.
std::ostream& Out();

// While it lives, it takes what this thread prints to Out(), and the thread shows no progress. One
// at a time on a thread.
class CapturedOutput {
 public:
  CapturedOutput();
  CapturedOutput(const CapturedOutput&) = delete;
  CapturedOutput& operator=(const CapturedOutput&) = delete;
  ~CapturedOutput();

  std::string text() const { return stream_.str(); }

 private:
  std::ostringstream stream_;
};

// Whether a person is reading, on a terminal that understands escape codes.
bool IsTerminal(std::FILE* file);

// On a terminal, unless NO_COLOR is set.
bool WantsColor(std::FILE* file);

// The text without control characters, and coloured if that is wanted.
std::string Render(const Cell& cell, std::FILE* file);

// Pads rows to columns. A heading that begins with '>' has its column aligned to the right.
std::vector<Row> AlignTable(const std::vector<std::string>& headings, std::vector<Row> rows);
void PrintTable(const std::vector<std::string>& headings, std::vector<Row> rows);
// Rows of a label and a value.
void PrintFields(const std::vector<Row>& rows);

// "[#####---------------]  25%".
std::string Bar(uint64_t part, uint64_t whole);

// A line on standard error that is rewritten, and erased at the end. Only a terminal shows it.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void Show(std::string_view text);

 private:
  bool shown_ = false;
};

// Calls `wait_for` until it returns true, with a ProgressLine if that takes a while.
void ShowWaiting(const std::function<bool(std::chrono::milliseconds)>& wait_for);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_TERMINAL_H_
