- id: flowmigrate
  name: flowmigrate
  description: Rewrite PyTorch imports and calls for OneFlow.
  entry: flowmigrate migrate
  language: python
  types_or: [python, pyi, jupyter]
  require_serial: true
- id: flowmigrate-check
  name: flowmigrate --check
  description: Fail if a file still needs migrating.
  entry: flowmigrate migrate --check
  language: python
  types_or: [python, pyi, jupyter]
  require_serial: true
