#include "core/gate/excess_allowance.h"

#include <chrono>
#include <cstdint>

#include "gtest/gtest.h"

namespace gpukeeper {
namespace {

ExcessAllowance::TimePoint AtSecond(int second) {
  return ExcessAllowance::TimePoint(std::chrono::seconds(second));
}

Booking ReadingAt(int second, uint64_t unleased_bytes) {
  return {.unleased_bytes = unleased_bytes, .read_time = AtSecond(second)};
}

// It has seen 10 bytes unleased at second 1, and has taken 8 of them at second 5.
ExcessAllowance AfterGrowth() {
  ExcessAllowance allowance;
  EXPECT_TRUE(allowance.Allows(ReadingAt(1, 10), 0, 8));
  allowance.NoteExcess(8, AtSecond(5));
  return allowance;
}

TEST(ExcessAllowance, CountsGrowthOnceWheneverTheReadingBegan) {
  for (const Booking& booking :
       {ReadingAt(1, 10), ReadingAt(4, 10), ReadingAt(4, 2), ReadingAt(6, 2)}) {
    ExcessAllowance allowance = AfterGrowth();
    EXPECT_FALSE(allowance.Allows(booking, 8, 3));
    EXPECT_TRUE(allowance.Allows(booking, 8, 2));
  }
}

TEST(ExcessAllowance, SeveralEarlyReadingsAllowNoMore) {
  ExcessAllowance allowance = AfterGrowth();
  for (const int second : {3, 4, 2}) EXPECT_FALSE(allowance.Allows(ReadingAt(second, 10), 8, 3));
}

TEST(ExcessAllowance, ALaterReadingGivesWhatOthersHaveFreed) {
  EXPECT_TRUE(AfterGrowth().Allows(ReadingAt(6, 20), 8, 20));
}

TEST(ExcessAllowance, WhatWasFreedSinceAReadingCanBeTakenAgain) {
  EXPECT_TRUE(AfterGrowth().Allows(ReadingAt(6, 2), 0, 10));
}

TEST(ExcessAllowance, TheFirstClaimOnAGpuBoundsAJobThatWasGrowing) {
  ExcessAllowance allowance;
  EXPECT_TRUE(allowance.Allows(Booking(), 0, 8));
  allowance.NoteExcess(8, AtSecond(5));
  EXPECT_FALSE(allowance.Allows(ReadingAt(4, 10), 8, 3));
}

}  // namespace
}  // namespace gpukeeper
