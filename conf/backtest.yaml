defaults:
  - data: files
  - market: default
  - tracking: default
