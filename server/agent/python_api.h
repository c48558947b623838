#ifndef GPUKEEPER_SERVER_AGENT_PYTHON_API_H_
#define GPUKEEPER_SERVER_AGENT_PYTHON_API_H_

#include <dlfcn.h>

#include <algorithm>
#include <span>

namespace gpukeeper::agent {

// The part of CPython's C API that the agent uses, whose signatures are the same in every version.
struct PythonApi {
  using Object = void*;
  // PyMethodDef.
  struct Method {
    const char* name;
    Object (*function)(Object, Object);
    int flags = 4;  // METH_NOARGS
    const char* doc = nullptr;
  };
  // METH_VARARGS.
  static constexpr int kTupleOfArguments = 1;
  // Py_file_input and Py_eval_input.
  static constexpr int kStatements = 257;
  static constexpr int kExpression = 258;

  template <typename Function>
  Function* Find(const char* name, bool needed = true) {
    void* address = complete ? dlsym(RTLD_DEFAULT, name) : nullptr;
    if (needed) complete = address != nullptr;
    return reinterpret_cast<Function*>(address);
  }

  // Adds them to a dictionary. They must outlive it.
  bool AddFunctions(Object names, std::span<const Method> methods) const {
    return std::ranges::all_of(methods, [&](const Method& method) {
      Object function = new_function(&method, nullptr, nullptr);
      const bool added = function != nullptr && set_item(names, method.name, function) == 0;
      drop(function);
      return added;
    });
  }

  // False in a process without CPython 3.8 or later.
  bool complete = true;
  int (*is_initialized)() = Find<int()>("Py_IsInitialized");
  int (*take_gil)() = Find<int()>("PyGILState_Ensure");
  void (*release_gil)(int) = Find<void(int)>("PyGILState_Release");
  int (*holds_gil)() = Find<int()>("PyGILState_Check");
  void* (*step_out)() = Find<void*()>("PyEval_SaveThread");
  void (*step_in)(void*) = Find<void(void*)>("PyEval_RestoreThread");
  void* (*main_interpreter)() = Find<void*()>("PyInterpreterState_Main");
  Object (*interpreter_dict)(void*) = Find<Object(void*)>("PyInterpreterState_GetDict");
  Object (*modules)() = Find<Object()>("PyImport_GetModuleDict");
  Object (*builtins)() = Find<Object()>("PyEval_GetBuiltins");
  Object (*new_dict)() = Find<Object()>("PyDict_New");
  Object (*get_item)(Object,
                     const char*) = Find<Object(Object, const char*)>("PyDict_GetItemString");
  int (*set_item)(Object, const char*,
                  Object) = Find<int(Object, const char*, Object)>("PyDict_SetItemString");
  Object (*new_function)(const Method*, Object,
                         Object) = Find<Object(const Method*, Object, Object)>("PyCFunction_NewEx");
  int (*parse)(Object, const char*, ...) = Find<int(Object, const char*, ...)>("PyArg_ParseTuple");
  Object (*build_value)(const char*, ...) = Find<Object(const char*, ...)>("Py_BuildValue");
  Object (*run)(const char*, int, Object, Object,
                void*) = Find<Object(const char*, int, Object, Object, void*)>("PyRun_StringFlags");
  Object (*call)(Object, Object) = Find<Object(Object, Object)>("PyObject_CallObject");
  const char* (*text_of)(Object) = Find<const char*(Object)>("PyUnicode_AsUTF8");
  void (*drop)(Object) = Find<void(Object)>("Py_DecRef");
  void (*clear_error)() = Find<void()>("PyErr_Clear");
  // Null before 3.10.
  int (*disable_gc)() = Find<int()>("PyGC_Disable", false);
  int (*enable_gc)() = Find<int()>("PyGC_Enable", false);
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_PYTHON_API_H_
