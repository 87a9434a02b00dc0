mode: strict
checks:
  - {call: tool, index: 0, op: name_equals, value: read_file}
