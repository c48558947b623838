#ifndef GPUKEEPER_SERVER_AGENT_PYTHON_GATE_H_
#define GPUKEEPER_SERVER_AGENT_PYTHON_GATE_H_

#include "server/agent/python_api.h"

namespace gpukeeper::agent {

// A lock that the agent holds while a framework's code runs on its thread. Shutting the interpreter
// down then could abort the process, and a child forked then would inherit the allocator's lock,
// taken. Unlike with Python's locks, no signal breaks the wait, and a stray release is harmless.

// Each needs the GIL. The first gives it up while it waits.
void HoldGate(const PythonApi& python);
void LetGoOfGate();

// Adds hold_gate, let_go_of_gate and reset_gate, which is for a forked child, to a dictionary.
bool AddGateFunctions(const PythonApi& python, PythonApi::Object names);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_PYTHON_GATE_H_
