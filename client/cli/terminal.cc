#include "client/cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <format>
#include <iostream>

namespace gpukeeper::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

void PrintAligned(const std::vector<Row>& rows, const std::vector<bool>& to_right) {
  std::vector<size_t> widths(to_right.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths.at(i) = std::max(widths.at(i), row[i].text.size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].text.size(), ' ');
      line += (to_right[i] ? padding + Render(row[i], stdout) : Render(row[i], stdout) + padding) +
              "  ";
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

}  // namespace

bool IsTerminal(std::FILE* file) {
  const char* kind = secure_getenv("TERM");
  return isatty(fileno(file)) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string Render(const Cell& cell, std::FILE* file) {
  std::string text = cell.text;
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  const char* no_color = secure_getenv("NO_COLOR");
  if (cell.color == Color::kPlain || !IsTerminal(file) ||
      (no_color != nullptr && *no_color != '\0'))
    return text;
  return std::format("\x1b[{}m{}\x1b[0m", std::to_underlying(cell.color), text);
}

void PrintTable(const std::vector<std::string>& headings, std::vector<Row> rows) {
  Row top;
  std::vector<bool> to_right;
  for (const std::string& heading : headings) {
    to_right.push_back(heading.starts_with('>'));
    top.emplace_back(heading.substr(to_right.back() ? 1 : 0), Color::kBold);
  }
  rows.insert(rows.begin(), std::move(top));
  PrintAligned(rows, to_right);
}

void PrintFields(const std::vector<Row>& rows) { PrintAligned(rows, {false, false}); }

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
  shown_ = IsTerminal(stderr);
  if (shown_) std::cerr << std::format("{}{}", kEraseLine, text);
}

}  // namespace gpukeeper::cli
