name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Let the tests' user reach the checkout, and mount small disks to fill
        run: |
          chmod o+x "$HOME"
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo tests/run.sh
