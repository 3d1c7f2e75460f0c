resources:
  - role.yaml
