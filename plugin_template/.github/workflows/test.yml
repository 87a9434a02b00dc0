name: Test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    env:
      # The git URL of Raven, with @TAG to pin it. Write it here, or set the repository's variable.
      RAVEN_URL: ${{ vars.RAVEN_URL }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: |
          : "${RAVEN_URL:?Set the repository variable RAVEN_URL to the git URL of Raven.}"
          pip install "git+${RAVEN_URL#git+}" pytest .
          pytest
