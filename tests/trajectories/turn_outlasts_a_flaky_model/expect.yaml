mode: strict
checks:
  - {call: tool, index: 1, op: params_equal, value: {path: absent.txt}}
  - {call: llm, index: 2, op: contains, value: Your last reply was empty.}
  - {call: reply, index: 0, op: equals, value: We ship on Friday.}
