issue: None reported. It guards what the loop does today.
owner: Raven's maintainers
why: >-
  A rate limit is retried, the results of parallel calls keep their order, a tool's error goes
  to the model, and an empty answer gets a nudge. The turn still ends with the model's answer.
re_record: >-
  When the nudge's wording, or the context of a user's message, is changed on purpose.
risk: medium
created_from: tests/trajectories/record.py, with a scripted model
