{
  global: InitializeInjection; gpukeeper_agent_*;
  local: *;
};
