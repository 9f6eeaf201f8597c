---
version: 5
hierarchy:
  - name: Module defaults
    data_hash: yaml_data
    path: common.yaml
