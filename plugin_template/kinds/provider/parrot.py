"""A model that says the last message back. An event is a text, a call, an error or the finish."""

import json
import sys

if __name__ == "__main__":
    heard = json.load(sys.stdin)["messages"][-1]["content"].partition("\n\n<context>")[0]
    print(json.dumps({"text": f"You said: {heard}"}))
    print(json.dumps({"finish": "stop", "tokens": [0, 0]}))
