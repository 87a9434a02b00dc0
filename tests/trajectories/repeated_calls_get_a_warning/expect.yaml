mode: strict
divergence: {kind: llm, index: 3, field: "messages[7]"}
checks:
  - {call: llm, index: 2, op: not_contains, value: You are repeating calls}
  - {call: llm, index: 3, op: contains, value: You are repeating calls}
