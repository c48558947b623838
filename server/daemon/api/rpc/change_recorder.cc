#include "server/daemon/api/rpc/change_recorder.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/util/json_util.h"
#include "server/daemon/api/rpc/reasons.h"
#include "server/daemon/observe/audit.h"
#include "server/daemon/observe/event_log.h"

namespace gpukeeper {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr size_t kMaxTextBytes = 512;
constexpr size_t kMaxResponseBytes = 4096;

std::vector<const FieldDescriptor*> FieldsSetIn(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

std::string TextIn(const Message& message, const char* name) {
  const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(name);
  return field != nullptr ? message.GetReflection()->GetString(message, field) : "";
}

bool IsDryRun(const Message& request) {
  return std::ranges::any_of(FieldsSetIn(request), [](const FieldDescriptor* field) {
    return field->name() == "validate_only";
  });
}

// The call's own error, or the one in its response, such as that of a probe.
std::optional<Error> ErrorOf(const Result<const Message*>& outcome) {
  if (!outcome) return outcome.error();
  for (const FieldDescriptor* field : FieldsSetIn(**outcome)) {
    if (field->name() != "error") continue;
    const Message& error = (*outcome)->GetReflection()->GetMessage(**outcome, field);
    return Error{ReasonNamed(TextIn(error, "reason")), TextIn(error, "message"),
                 TextIn(error, "driver_error")};
  }
  return std::nullopt;
}

// Viewers read the history, and may read neither a buffer's contents nor a token.
// NOLINTNEXTLINE(misc-no-recursion): no message of the API contains itself.
void Redact(Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (const FieldDescriptor* field : FieldsSetIn(message)) {
    if (field->type() == FieldDescriptor::TYPE_BYTES || field->options().debug_redact()) {
      reflection.ClearField(&message, field);
    } else if (field->message_type() != nullptr && !field->is_repeated()) {
      Redact(*reflection.MutableMessage(&message, field));
    } else if (field->message_type() != nullptr && !field->is_map()) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i)
        Redact(*reflection.MutableRepeatedMessage(&message, field, i));
    }
  }
}

std::string Summarize(const Message& message, size_t most) {
  const std::unique_ptr<Message> shown(message.New());
  shown->CopyFrom(message);
  Redact(*shown);
  if (const FieldDescriptor* reason = message.GetDescriptor()->FindFieldByName("reason"))
    shown->GetReflection()->ClearField(shown.get(), reason);
  std::string json;
  std::ignore = google::protobuf::util::MessageToJsonString(*shown, &json,
                                                            {.preserve_proto_field_names = true});
  return Printable(json, most);
}

}  // namespace

Result<> CheckReason(const Message& request) {
  const std::string reason = TextIn(request, "reason");
  if (reason.size() <= kMaxTextBytes && WithoutControls(reason) == reason) return {};
  return Fail(Reason::kInvalidArgument,
              "reason must be one line of at most {} bytes, without control characters, but is {}.",
              kMaxTextBytes, Quoted(reason));
}

std::string TargetOf(const Message& request) {
  std::string name = TextIn(request, "name") + TextIn(request, "parent");
  const std::string lease_id = TextIn(request, "lease_id") + TextIn(request, "batch_id");
  if (!lease_id.empty()) name = "leases/" + lease_id;
  for (const FieldDescriptor* field : FieldsSetIn(request)) {
    if (name.empty() && field->message_type() != nullptr && !field->is_repeated())
      name = TextIn(request.GetReflection()->GetMessage(request, field), "name");
  }
  return Printable(name, kMaxTextBytes);
}

Cleanup ChangeRecorder::Record(const std::string& method, const Caller& caller,
                               const Message& request,
                               const Result<const Message*>& outcome) const {
  if (IsDryRun(request)) return {};
  NodeEvent event{.kind = NodeEvent::Kind::kChange, .error = ErrorOf(outcome)};
  std::string target = outcome ? TextIn(**outcome, "name") : "";
  if (target.empty()) target = TargetOf(request);
  std::vector<std::string> parts = absl::StrSplit(target, '/');
  if (parts.size() > 1 && parts[0] == "devices") event.gpu = inventory_->KnownUuid(parts[1]);
  if (!event.gpu.empty()) {
    event.parent = inventory_->ParentOf(event.gpu);
    parts[1] = event.gpu;
  }

  ApiChange change{method, absl::StrJoin(parts, "/"), caller, TextIn(request, "reason"),
                   Summarize(request, kMaxTextBytes)};
  const std::string below_device =
      absl::StrJoin(parts.begin() + (event.gpu.empty() ? 0 : 2), parts.end(), "/");
  event.message = std::format("{}{}{} by {}{}{}", method.substr(method.find('/') + 1),
                              below_device.empty() ? "" : " ", below_device,
                              caller.identity.empty() ? caller.role : caller.identity,
                              change.reason.empty() ? "" : " (" + change.reason + ")",
                              event.error ? " failed: " + event.error->message : ".");
  audit_->Change(change, {event.error ? Publicly(event.error->reason).name : "OK",
                          event.error ? event.error->message : "",
                          outcome ? Summarize(**outcome, kMaxResponseBytes) : ""});
  event.detail = std::move(change);
  return Cleanup(
      [events = events_, event = std::move(event)]() mutable { events->Add(std::move(event)); });
}

}  // namespace gpukeeper
