#include "client/cli/choices.h"

#include <map>
#include <string>

#include "client/cli/value_text.h"

namespace gpukeeper::cli {

std::map<std::string, int> Choices(const google::protobuf::EnumDescriptor& values) {
  std::map<std::string, int> choices;
  for (int i = 1; i < values.value_count(); ++i)
    choices[AsTyped(values.value(i)->name())] = values.value(i)->number();
  return choices;
}

CLI::Option* AddChoice(const Command& command, const std::string& name, std::string& value,
                       const google::protobuf::EnumDescriptor& values, const std::string& help) {
  const std::map<std::string, int> choices = Choices(values);
  return command.app()
      .add_option(name, value, help)
      ->type_name(CLI::IsMember(choices).get_description())
      ->transform(CLI::IsMember(choices).description(""))
      ->transform([](const std::string& text) { return AsTyped(text); });
}

}  // namespace gpukeeper::cli
