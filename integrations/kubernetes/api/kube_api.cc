#include "integrations/kubernetes/api/kube_api.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "integrations/kubernetes/api/pause.h"

namespace gpukeeper::kubernetes {
namespace {

constexpr int64_t kCallSeconds = 10;
// Above the time for which a watch is asked.
constexpr int64_t kStreamSeconds = 330;
constexpr std::chrono::seconds kMaxRetryAfter{300};

struct Transfer {
  CURL* handle;
  std::stop_token stop;
  std::function<absl::Status(std::string_view)> take;
  std::string body;
  absl::Status taken;
};

int64_t HttpStatusOf(CURL* handle) {
  int64_t status = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

size_t Receive(const char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  transfer->body.append(data, size);
  if (!transfer->take || HttpStatusOf(transfer->handle) != 200) return size;
  for (size_t end = 0; (end = transfer->body.find('\n')) != std::string::npos;) {
    transfer->taken = transfer->take(std::string_view(transfer->body).substr(0, end));
    if (!transfer->taken.ok()) return CURL_WRITEFUNC_ERROR;
    transfer->body.erase(0, end + 1);
  }
  return size;
}

int CheckStop(const Transfer* transfer, curl_off_t /*unused*/, curl_off_t /*unused*/,
              curl_off_t /*unused*/, curl_off_t /*unused*/) {
  return transfer->stop.stop_requested() ? 1 : 0;
}

absl::Status Refusal(int64_t status, const std::string& body) {
  using Code = absl::StatusCode;
  const std::map<int64_t, Code> codes = {{401, Code::kUnauthenticated},
                                         {403, Code::kPermissionDenied},
                                         {404, Code::kNotFound},
                                         {409, Code::kAborted},
                                         {410, Code::kOutOfRange}};
  const absl::StatusOr<Json> answer = Json::Parse(body);
  return {codes.contains(status) ? codes.at(status) : Code::kUnavailable,
          std::format("The API server answered {}: {}", status,
                      answer.ok() ? (*answer)["message"].text() : std::format("{:.200}", body))};
}

// Each thread keeps its own, and with it a connection.
CURL* FreshHandle() {
  thread_local const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> kHandle(curl_easy_init(),
                                                                                 curl_easy_cleanup);
  curl_easy_reset(kHandle.get());
  return kHandle.get();
}

absl::StatusOr<Json> Parsed(const absl::StatusOr<std::string>& text) {
  ABSL_RETURN_IF_ERROR(text.status());
  return Json::Parse(*text);
}

}  // namespace

struct KubeApi::Request {
  std::string method;
  std::string path;
  std::string body;
  std::stop_token stop;
  std::function<absl::Status(std::string_view)> take;
};

absl::StatusOr<std::string> KubeApi::Send(const Request& request) const {
  using std::chrono::steady_clock;
  const auto give_up = steady_clock::now() + std::chrono::seconds(kCallSeconds);
  while (!request.stop.stop_requested()) {
    const steady_clock::time_point time = retry_time_;
    if (time > give_up)
      return absl::UnavailableError("The API server is overloaded, and has asked for a pause.");
    if (const auto now = steady_clock::now(); time > now) {
      Pause(std::chrono::ceil<std::chrono::milliseconds>(time - now), request.stop);
      continue;
    }
    bool is_deferred = false;
    absl::StatusOr<std::string> answer = SendOnce(request, is_deferred);
    if (!is_deferred) return answer;
  }
  return absl::CancelledError("The program is stopping.");
}

absl::StatusOr<std::string> KubeApi::SendOnce(const Request& request, bool& is_deferred) const {
  std::string token;
  if (!(std::ifstream(options_.account_folder + "/token") >> token))
    return absl::UnauthenticatedError("Cannot read the token in " + options_.account_folder + ".");
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, request.method == "PATCH"
                                     ? "Content-Type: application/merge-patch+json"
                                     : "Content-Type: application/json"),
      curl_slist_free_all);
  CURL* handle = FreshHandle();
  Transfer transfer{handle, request.stop, request.take};
  std::array<char, CURL_ERROR_SIZE> error{};
  curl_easy_setopt(handle, CURLOPT_URL, (options_.url + request.path).c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "https");
  curl_easy_setopt(handle, CURLOPT_PROXY, "");
  curl_easy_setopt(handle, CURLOPT_CAINFO, (options_.account_folder + "/ca.crt").c_str());
  curl_easy_setopt(handle, CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, token.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, options_.user_agent.c_str());
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (!request.body.empty()) curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request.body.c_str());
  curl_easy_setopt(handle, CURLOPT_TIMEOUT, request.take ? kStreamSeconds : kCallSeconds);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, kCallSeconds);
  curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, int64_t{1});
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, int64_t{1});
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, int64_t{0});
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, CheckStop);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, Receive);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, error.data());
  const CURLcode result = curl_easy_perform(handle);
  const int64_t status = HttpStatusOf(handle);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after);
  is_deferred = retry_after > 0 && (status == 429 || status == 503);
  if (retry_after > 0 && status / 100 != 2)
    retry_time_ = std::max(retry_time_.load(),
                           std::chrono::steady_clock::now() +
                               std::min(std::chrono::seconds(retry_after), kMaxRetryAfter));
  // It points at much that is about to end.
  curl_easy_reset(handle);
  ABSL_RETURN_IF_ERROR(transfer.taken);
  if (result != CURLE_OK)
    return absl::UnavailableError(std::format("Cannot reach {}: {}.", options_.url, error.data()));
  if (status / 100 != 2) return Refusal(status, transfer.body);
  return std::move(transfer.body);
}

absl::StatusOr<Json> KubeApi::Get(const std::string& path) const {
  return Parsed(Send({"GET", path}));
}

absl::StatusOr<Json> KubeApi::Post(const std::string& path, const std::string& body) const {
  return Parsed(Send({"POST", path, body}));
}

absl::StatusOr<Json> KubeApi::Put(const std::string& path, const std::string& body) const {
  return Parsed(Send({"PUT", path, body}));
}

absl::Status KubeApi::Delete(const std::string& path) const {
  return Send({"DELETE", path}).status();
}

absl::StatusOr<Json> KubeApi::MergePatch(const std::string& path, const std::string& body) const {
  return Parsed(Send({"PATCH", path, body}));
}

absl::Status KubeApi::Stream(const std::string& path, const std::stop_token& stop,
                             const std::function<absl::Status(std::string_view)>& take) const {
  return Send({"GET", path, "", stop, take}).status();
}

std::string KubeApi::Escape(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free);
  return escaped.get();
}

}  // namespace gpukeeper::kubernetes
