- id: ddplint
  name: ddplint
  description: Predict how the project's models will fail under DistributedDataParallel
  entry: ddplint check
  # Checking imports your model, so the hook runs in your own environment.
  language: system
  # Any file may be one that a job imports or reads. The cache makes the other commits quick.
  always_run: true
  pass_filenames: false
  require_serial: true
  # Without these it would run at every stage that is installed, such as commit-msg and post-checkout.
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
