#include "server/agent/python.h"

#include <array>

#include "server/agent/keep_gil.h"
#include "server/agent/python_lock.h"
#include "server/agent/unwind_guard.h"

namespace gpukeeper::agent {
namespace {

using Object = PythonApi::Object;

constexpr const char* kSource =
#include "server/agent/release_caches.inc"
    ;
constexpr const char* kNamespaceKey = "gpukeeper_agent";

// Set while the script runs, which is on one thread at a time.
const PythonApi* running_python = nullptr;
const PythonCallbacks* running_callbacks = nullptr;

// From here, since between two lines of Python the job could take the GIL.
Object Free(Object free, const char* extension) {
  const std::optional<Cleanup> kept = extension != nullptr ? KeepGilIn(extension) : Cleanup();
  if (!kept)
    return running_python->build_value("s", "The job could launch work between two frees.");
  Object result = running_python->call(free, nullptr);
  running_python->drop(result);
  return result != nullptr ? running_python->build_value("s", "") : nullptr;
}

Object FreeIfIdle(Object /*self*/, Object arguments) {
  Object free = nullptr;
  const char* extension = nullptr;
  if (running_python->parse(arguments, "Oz", &free, &extension) == 0) return nullptr;
  if (running_callbacks->may_free()) return Free(free, extension);
  Result<> waited;
  void* state = running_python->step_out();
  try {
    waited = running_callbacks->wait(running_python->holds_gil);
  } catch (const std::exception& thrown) {
    waited = Fail(Reason::kInternal, "The agent failed: {}.", thrown.what());
  }
  running_python->step_in(state);
  // A null text becomes None.
  return running_python->build_value("s", waited ? nullptr : waited.error().message.c_str());
}

Object ResumeJob(Object /*self*/, Object /*arguments*/) {
  running_callbacks->resume_job();
  return running_python->build_value("");
}

constexpr std::array<PythonApi::Method, 2> kCallbackMethods = {
    {{"free_if_idle", FreeIfIdle, PythonApi::kTupleOfArguments}, {"resume_job", ResumeJob}}};

// The interpreter keeps the script's names, so that they end with it. Null on failure.
Object ScriptNames(const PythonApi& python) {
  Object store = python.interpreter_dict(python.main_interpreter());
  if (store == nullptr) return nullptr;
  if (Object names = python.get_item(store, kNamespaceKey)) return names;
  Object names = python.new_dict();
  if (names != nullptr && python.set_item(names, "__builtins__", python.builtins()) == 0 &&
      AddLockFunctions(python, names) && python.AddFunctions(names, kCallbackMethods)) {
    Object none = python.run(kSource, PythonApi::kStatements, names, names, nullptr);
    if (none != nullptr) python.set_item(store, kNamespaceKey, names);
    python.drop(none);
  }
  python.drop(names);
  python.clear_error();
  return python.get_item(store, kNamespaceKey);
}

bool HasFramework(const PythonApi& python) {
  return python.get_item(python.modules(), "torch") != nullptr ||
         python.get_item(python.modules(), "cupy") != nullptr;
}

void Evaluate(const PythonApi& python, const std::string& expression,
              std::optional<std::string>& text) {
  // A collection here would run the workload's finalizers on the wrong thread.
  const bool collected = python.disable_gc != nullptr && python.disable_gc() != 0;
  Object names = ScriptNames(python);
  Object value = names != nullptr
                     ? python.run(expression.c_str(), PythonApi::kExpression, names, names, nullptr)
                     : nullptr;
  text.reset();
  if (const char* chars = value != nullptr ? python.text_of(value) : nullptr) text = chars;
  python.drop(value);
  python.clear_error();
  if (collected) python.enable_gc();
}

}  // namespace

bool HasPython() {
  const PythonApi python;
  return python.complete && python.is_initialized() != 0;
}

std::optional<std::string> EvaluatePython(const std::string& expression,
                                          const TimedTask::Begin& begin,
                                          const PythonCallbacks& callbacks) {
  const PythonApi python;
  std::optional<std::string> text = "";
  RunWithoutUnwinding(
      [&] {
        if (!python.complete || python.is_initialized() == 0) return;
        const int gil = python.take_gil();
        AcquirePythonLock(python);
        running_python = &python;
        running_callbacks = &callbacks;
        if (HasFramework(python) && begin()) Evaluate(python, expression, text);
        ReleasePythonLock();
        python.release_gil(gil);
      },
      ReleasePythonLock);
  return text;
}

}  // namespace gpukeeper::agent
