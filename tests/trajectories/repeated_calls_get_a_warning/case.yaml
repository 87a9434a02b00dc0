issue: None reported. The fault was planted, by recording with the loop's warning turned off.
owner: Raven's maintainers
why: >-
  A model that makes the same call three times, with the same result, is told to try another
  way. The recording lacks that warning, so the replay must part from it there.
re_record: >-
  When the context of a user's message is changed on purpose, and only with the warning off.
risk: medium
created_from: tests/trajectories/record.py, with a scripted model
