channels:
  - conda-forge
  - nodefaults
dependencies:
  - grpcurl=1.9.3=ha8f183a_1
