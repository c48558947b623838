#ifndef GPUKEEPER_BENCH_FIGURES_H_
#define GPUKEEPER_BENCH_FIGURES_H_

#include "bench/rig.h"

namespace gpukeeper::bench {

// Each starts what it needs, and prints its rows. docs/performance.md has the methods.
Result<> MeasureMemoryInfo(const Setting& setting);
Result<> MeasureWorkloadCalls(const Setting& setting);
Result<> MeasureLeases(const Setting& setting);
Result<> MeasureWatching(const Setting& setting);
Result<> MeasureIdling(const Setting& setting);
Result<> MeasureGrowth(const Setting& setting);
Result<> MeasureSuspension(const Setting& setting);
Result<> MeasureGate(const Setting& setting);
Result<> MeasureLending(const Setting& setting);
// These two need PyTorch and transformers.
Result<> MeasureModels(const Setting& setting);
Result<> MeasureTraining(const Setting& setting);

}  // namespace gpukeeper::bench

#endif  // GPUKEEPER_BENCH_FIGURES_H_
