#include "server/agent/python.h"

#include <dlfcn.h>

#include "server/agent/unwind_guard.h"

namespace gpukeeper::agent {
namespace {

constexpr const char* kSource =
#include "server/agent/release_caches.inc"
    ;
constexpr const char* kNamespaceKey = "gpukeeper_agent";
// Py_file_input and Py_eval_input.
constexpr int kStatements = 257;
constexpr int kExpression = 258;

using Object = void*;

// The part of the C API that is used, whose signatures are the same in every version.
struct Python {
  template <typename Function>
  Function* Find(const char* name) {
    void* address = dlsym(RTLD_DEFAULT, name);
    complete = complete && address != nullptr;
    return reinterpret_cast<Function*>(address);
  }

  bool complete = true;
  int (*is_initialized)() = Find<int()>("Py_IsInitialized");
  int (*take_gil)() = Find<int()>("PyGILState_Ensure");
  void (*release_gil)(int) = Find<void(int)>("PyGILState_Release");
  void* (*main_interpreter)() = Find<void*()>("PyInterpreterState_Main");
  Object (*interpreter_dict)(void*) = Find<Object(void*)>("PyInterpreterState_GetDict");
  Object (*new_dict)() = Find<Object()>("PyDict_New");
  Object (*get_item)(Object,
                     const char*) = Find<Object(Object, const char*)>("PyDict_GetItemString");
  int (*set_item)(Object, const char*,
                  Object) = Find<int(Object, const char*, Object)>("PyDict_SetItemString");
  Object (*builtins)() = Find<Object()>("PyEval_GetBuiltins");
  Object (*run)(const char*, int, Object, Object,
                void*) = Find<Object(const char*, int, Object, Object, void*)>("PyRun_StringFlags");
  const char* (*text_of)(Object) = Find<const char*(Object)>("PyUnicode_AsUTF8");
  void (*drop)(Object) = Find<void(Object)>("Py_DecRef");
  void (*clear_error)() = Find<void()>("PyErr_Clear");
};

// The interpreter keeps the script's names, so that they end with it. Null on failure.
Object ScriptNames(const Python& python) {
  Object store = python.interpreter_dict(python.main_interpreter());
  if (store == nullptr) return nullptr;
  if (Object names = python.get_item(store, kNamespaceKey)) return names;
  Object names = python.new_dict();
  if (names != nullptr && python.set_item(names, "__builtins__", python.builtins()) == 0) {
    Object none = python.run(kSource, kStatements, names, names, nullptr);
    if (none != nullptr) python.set_item(store, kNamespaceKey, names);
    python.drop(none);
  }
  python.drop(names);
  python.clear_error();
  return python.get_item(store, kNamespaceKey);
}

}  // namespace

bool HasPython() {
  if (dlsym(RTLD_DEFAULT, "Py_IsInitialized") == nullptr) return false;
  const Python python;
  return python.complete && python.is_initialized() != 0;
}

std::optional<std::string> EvaluatePython(const std::string& expression,
                                          const Errand::Begin& begin) {
  const Python python;
  std::optional<std::string> text;
  RunWithoutUnwinding([&] {
    if (!python.complete || python.is_initialized() == 0) return;
    const int gil = python.take_gil();
    if (Object names = begin() ? ScriptNames(python) : nullptr) {
      Object value = python.run(expression.c_str(), kExpression, names, names, nullptr);
      if (const char* chars = value != nullptr ? python.text_of(value) : nullptr) text = chars;
      python.drop(value);
      python.clear_error();
    }
    python.release_gil(gil);
  });
  return text;
}

}  // namespace gpukeeper::agent
