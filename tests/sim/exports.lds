{
  global: cu*; nvml*; gpukeeperIsSimulator;
  local: *;
};
