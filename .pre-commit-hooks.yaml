- id: shard-lint
  name: shard-lint
  description: Checks that `_no_split_modules` keeps tensors on different devices from meeting.
  entry: shard-lint
  language: python
  files: (^|/)modeling_[^/]*\.py$
  # One run, since its files share imports and a baseline.
  require_serial: true
