#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_SLICE_DEVICES_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_SLICE_DEVICES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "gpukeeper/client.h"

namespace gpukeeper::kubernetes {

// Whether new claims may be given it.
bool IsOffered(const v1::Device& device);

// No limit holds on a MIG instance, and an exclusive GPU takes one process.
bool CanBeShared(const v1::Device& device);

// A device of a ResourceSlice, in JSON. One claim can have `capacity_bytes`, and all together
// `overcommit` times that. A MIG instance, or a GPU in exclusive mode, is given whole.
std::string SliceDeviceOf(const v1::Device& device, uint64_t capacity_bytes, double overcommit);

// What a slice must list before its GPUs, given its node's kubelet: nothing from 1.35 on.
//
// For a request's Nth device, kube-scheduler 1.34 also checks the capacity of the slice's Nth
// (kubernetes issue 133705). So it uses no other GPU once the first is full, and crashes if the
// slice has no Nth device. Placeholders have room for any request, and no DeviceClass selects them.
std::vector<std::string> PlaceholdersFor(const std::string& kubelet_version);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_SLICE_DEVICES_H_
