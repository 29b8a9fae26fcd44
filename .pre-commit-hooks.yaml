- id: shard-lint
  name: shard-lint
  description: Checks that `_no_split_modules` keeps tensors on different devices from meeting.
  entry: shard-lint --force-exclude
  language: python
  # Any file can hold a model. `types: [python]` would also pass scripts that have no extension.
  files: \.py$
  # One run, since its files share imports and a baseline.
  require_serial: true
