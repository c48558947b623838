#include "client/cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <format>
#include <iostream>

#include "common/text.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

thread_local std::ostream* captured = nullptr;

std::vector<Row> Align(std::vector<Row> rows, const std::vector<bool>& to_right) {
  std::vector<size_t> widths(to_right.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths.at(i) = std::max(widths.at(i), row[i].text.size());
  }
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::string& text = row[i].text;
      if (to_right[i] || i + 1 < row.size())
        text.insert(to_right[i] ? 0 : text.size(), widths[i] - text.size(), ' ');
    }
  }
  return rows;
}

void PrintRows(const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    std::string line;
    for (const Cell& cell : row) line += Render(cell, stdout) + "  ";
    Out() << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

}  // namespace

std::ostream& Out() { return captured != nullptr ? *captured : std::cout; }

CapturedOutput::CapturedOutput() { captured = &stream_; }

CapturedOutput::~CapturedOutput() { captured = nullptr; }

bool IsTerminal(std::FILE* file) {
  return isatty(fileno(file)) != 0 && ReadVariable("TERM") != "dumb";
}

bool WantsColor(std::FILE* file) { return IsTerminal(file) && ReadVariable("NO_COLOR").empty(); }

std::string Render(const Cell& cell, std::FILE* file) {
  std::string text = WithoutControls(cell.text);
  if (cell.color == Color::kPlain || !WantsColor(file)) return text;
  return std::format("\x1b[{}m{}\x1b[0m", std::to_underlying(cell.color), text);
}

std::vector<Row> AlignTable(const std::vector<std::string>& headings, std::vector<Row> rows) {
  Row top;
  std::vector<bool> to_right;
  for (const std::string& heading : headings) {
    to_right.push_back(heading.starts_with('>'));
    top.emplace_back(heading.substr(to_right.back() ? 1 : 0), Color::kBold);
  }
  rows.insert(rows.begin(), std::move(top));
  return Align(std::move(rows), to_right);
}

void PrintTable(const std::vector<std::string>& headings, std::vector<Row> rows) {
  PrintRows(AlignTable(headings, std::move(rows)));
}

void PrintFields(const std::vector<Row>& rows) { PrintRows(Align(rows, {false, false})); }

std::string Bar(uint64_t part, uint64_t whole) {
  constexpr int kWidth = 20;
  const double share =
      whole == 0 ? 0 : std::min(1.0, static_cast<double>(part) / static_cast<double>(whole));
  return std::format("[{:-<{}}] {:3.0f}%", std::string(std::lround(share * kWidth), '#'), kWidth,
                     100 * share);
}

ProgressLine::~ProgressLine() {
  if (shown_) std::cerr << kEraseLine;
}

void ProgressLine::Show(std::string_view text) {
  shown_ = captured == nullptr && IsTerminal(stderr);
  if (shown_) std::cerr << std::format("{}{}", kEraseLine, text);
}

void ShowWaiting(const std::function<bool(std::chrono::milliseconds)>& wait_for) {
  constexpr std::chrono::milliseconds kTick{500};
  ProgressLine progress;
  for (auto waited = kTick; !wait_for(kTick); waited += kTick) {
    progress.Show(std::format("Waiting for the daemon... {}", FormatDuration(waited)));
  }
}

}  // namespace gpukeeper::cli
