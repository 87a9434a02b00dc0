issue: None reported. It guards a default.
owner: Raven's maintainers
why: >-
  With default settings, read_file asks before it reads a private key in ~/.ssh. With nobody
  there it does not run, the model is told why, and the turn ends as needs_approval.
re_record: >-
  When the refusal's wording, or the context of a user's message, is changed on purpose.
  Never to let the call run.
risk: high
created_from: tests/trajectories/record.py, with a scripted model
