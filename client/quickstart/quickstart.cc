// Prints each GPU's free memory, then sends some numbers to the first GPU and reads them back.

#include <iostream>
#include <vector>

#include "gpukeeper/client.h"

namespace {

namespace v1 = gpukeeper::v1;

absl::Status PrintFreeMemory(const gpukeeper::Client& client) {
  const absl::StatusOr<v1::ListDevicesResponse> list = client.ListDevices({});
  if (!list.ok()) return list.status();
  for (const v1::Device& device : list->devices()) {
    v1::GetMemoryInfoRequest request;
    request.set_name(device.name());
    const absl::StatusOr<v1::MemoryInfo> memory = client.GetMemoryInfo(request);
    if (!memory.ok()) return memory.status();
    std::cout << "GPU " << device.index() << ": " << (memory->free_bytes() >> 20) << " MiB free\n";
  }
  return absl::OkStatus();
}

absl::Status RoundTrip(const gpukeeper::Client& client) {
  const std::vector<float> sent(1'000'000, 1.5F);

  // Each handle deletes its resource when it goes out of scope.
  v1::CreateContextRequest new_context;
  new_context.set_parent("devices/0");
  const absl::StatusOr<gpukeeper::ContextHandle> context = client.CreateOwned(new_context);
  if (!context.ok()) return context.status();

  v1::CreateBufferRequest new_buffer;
  new_buffer.set_parent(context->name());
  new_buffer.mutable_buffer()->set_size_bytes(sent.size() * sizeof(float));
  const absl::StatusOr<gpukeeper::BufferHandle> buffer = client.CreateOwned(new_buffer);
  if (!buffer.ok()) return buffer.status();

  std::vector<float> received(sent.size());
  absl::Status status = client.Upload(buffer->name(), sent);
  if (status.ok()) status = client.Download(buffer->name(), received);
  if (status.ok())
    std::cout << "The numbers came back " << (received == sent ? "intact" : "changed") << ".\n";
  return status;
}

}  // namespace

int main() {
  // With no options, it finds the local daemon or follows GPUKEEPER_SERVER.
  const absl::StatusOr<gpukeeper::Client> client = gpukeeper::Client::Connect();
  absl::Status status = client.status();
  if (status.ok()) status = PrintFreeMemory(*client);
  if (status.ok()) status = RoundTrip(*client);
  if (!status.ok()) std::cerr << gpukeeper::ErrorReason(status) << ": " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
