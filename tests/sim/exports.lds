{
  global: cu*; nvml*; gpukeeperIsSimulator; gpukeeperSimulatedPidNamespace;
  local: *;
};
