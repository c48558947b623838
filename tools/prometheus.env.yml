channels:
  - conda-forge
  - nodefaults
dependencies:
  - prometheus=2.34.0=ha8f183a_0
