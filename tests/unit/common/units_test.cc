#include "common/units.h"

#include <gtest/gtest.h>

#include "common/pci_address.h"

namespace gpukeeper {
namespace {

using std::chrono::milliseconds;

TEST(Size, TakesWhatPeopleType) {
  for (const char* text :
       {"1610612736", "1.5GiB", "1.5gib", " 1.5 Gi ", "1536MiB", "1610612736 B"}) {
    EXPECT_EQ(ParseSize(text), 1610612736) << text;
  }
  EXPECT_EQ(ParseSize("8 GB"), 8'000'000'000);
  EXPECT_EQ(ParseSize(".5KiB"), 512);
  EXPECT_EQ(ParseSize("18446744073709551615"), UINT64_MAX);
}

TEST(Size, NamesWhatIsWrong) {
  const auto says = [](const char* text, const char* why) {
    return ParseSize(text).error_or("").contains(why);
  };
  EXPECT_TRUE(says("8G", "GiB for powers of 1024, or GB"));
  EXPECT_TRUE(says("1,5GiB", "comma"));
  EXPECT_TRUE(says("1.5", "whole number"));
  EXPECT_TRUE(says("16EiB", "too large"));
  for (const char* text :
       {"", "GiB", "-1GiB", "1e3", "nan", "8GiBs", "1.2.3", "1 000", "1GiB 1MiB"}) {
    EXPECT_TRUE(says(text, "not a size")) << text;
  }
}

TEST(Duration, TakesWhatPeopleTypeAndNamesWhatIsWrong) {
  for (const char* text : {"90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms", "90S"}) {
    EXPECT_EQ(ParseDuration(text), milliseconds(90'000)) << text;
  }
  const auto says = [](const char* text, const char* why) {
    return ParseDuration(text).error_or("").contains(why);
  };
  EXPECT_TRUE(says("90", "lacks a unit"));
  EXPECT_TRUE(says("1h30", "lacks a unit"));
  EXPECT_TRUE(says("99999999999999999999d", "too long"));
  for (const char* text : {"", "-5m", "5x", "1:30", "m"})
    EXPECT_TRUE(says(text, "not a duration")) << text;
}

TEST(Format, UsesHumanUnits) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(3 << 29), "1.5 GiB");
  EXPECT_EQ(FormatBytes(UINT64_MAX), "16 EiB");
  EXPECT_EQ(FormatDuration(milliseconds(250)), "250ms");
  EXPECT_EQ(FormatDuration(milliseconds(59'600)), "1m");
  EXPECT_EQ(FormatDuration(milliseconds(899'000)), "14m59s");
  EXPECT_EQ(FormatDuration(std::chrono::minutes(150)), "2h30m");
}

TEST(PciAddress, HasOneFormForEverySpelling) {
  for (const char* text : {"00000000:3B:00.0", "0000:3b:00.0", "3b:00.0"})
    EXPECT_EQ(CanonicalPciAddress(text), "00000000:3B:00.0") << text;
  for (const char* text : {"", "3b", "3b:00", "3b:00.", "1.0", "1:2:3:4.0", "3b-00.0"})
    EXPECT_EQ(CanonicalPciAddress(text), std::nullopt) << text;
}

}  // namespace

}  // namespace gpukeeper
