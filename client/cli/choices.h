#ifndef GPUKEEPER_CLIENT_CLI_CHOICES_H_
#define GPUKEEPER_CLIENT_CLI_CHOICES_H_

#include <map>
#include <string>

#include "client/cli/command.h"
#include "google/protobuf/descriptor.h"

namespace gpukeeper::cli {

// An enum's numbers by the words that are typed for them, without the unspecified one.
std::map<std::string, int> Choices(const google::protobuf::EnumDescriptor& values);

// An option that takes one of those words, or the value's own name, and stores the word.
CLI::Option* AddChoice(const Command& command, const std::string& name, std::string& value,
                       const google::protobuf::EnumDescriptor& values, const std::string& help);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_CHOICES_H_
