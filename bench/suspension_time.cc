#include <chrono>
#include <format>
#include <string>

#include "bench/figures.h"
#include "bench/report.h"
#include "common/units.h"
#include "core/cuda/checkpoint.h"
#include "gpukeeper/v1/process_service.pb.h"

namespace gpukeeper::bench {

Result<> MeasureSuspension(const Setting& setting) {
  GK_ASSIGN(const Rig rig, Rig::Start(setting));
  GK_ASSIGN(const Job job, rig.StartJob());
  const int gibibytes = setting.Rounds(16);
  for (int i = 0; i < gibibytes; ++i) GK_TRY(job.Do("grow"));

  v1::GetProcessRequest get;
  get.set_name(std::format("processes/{}", job.pid()));
  GK_ASSIGN(const auto process, rig.admin().Call<v1::Process>("ProcessService/GetProcess", get));
  v1::SuspendProcessRequest suspend;
  suspend.set_name(process.name());
  v1::ResumeProcessRequest resume;
  resume.set_name(process.name());
  Samples first_out;
  Samples repeated_out;
  Samples back;
  for (int round = 0; round < 4; ++round) {
    GK_TRY(job.Do("stamp"));
    GK_TRY((round == 0 ? first_out : repeated_out).Time([&] {
      return rig.admin().Call<v1::SuspendProcessResponse>("ProcessService/SuspendProcess", suspend);
    }));
    GK_TRY(back.Time([&] {
      return rig.admin().Call<v1::ResumeProcessResponse>("ProcessService/ResumeProcess", resume);
    }));
    GK_TRY(job.Do("check"));
  }

  // The agent takes no part in a checkpoint that the daemon has not prepared.
  GK_ASSIGN(const auto driver, cuda::Driver::Load());
  const cuda::CheckpointTarget target(*driver, job.pid());
  Samples alone_out;
  Samples alone_back;
  GK_TRY(alone_out.Time([&] { return target.Suspend(std::chrono::seconds(10)); }));
  GK_TRY(alone_back.Time([&] { return target.Resume(); }));
  GK_TRY(job.Do("check"));

  const std::string figure = std::format("Suspending {} GiB / the driver alone", gibibytes);
  PrintSpeedup(figure, first_out.median(), alone_out.median(), 3);
  PrintSpeedup("The same again, median", repeated_out.median(), alone_out.median(), 7);
  PrintSpeedup("Resuming, median", back.median(), alone_back.median(), 2.7);
  return {};
}

}  // namespace gpukeeper::bench
