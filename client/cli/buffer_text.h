#ifndef GPUKEEPER_CLIENT_CLI_BUFFER_TEXT_H_
#define GPUKEEPER_CLIENT_CLI_BUFFER_TEXT_H_

#include "client/cli/invocation.h"

namespace gpukeeper::cli {

// How buffers are shown to people.

void DescribeBuffers(const v1::ListBuffersResponse& list);
void DescribeBuffer(Invocation& cli, const v1::Buffer& buffer);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_BUFFER_TEXT_H_
