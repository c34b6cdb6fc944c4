"""The benchmark: suites, the runner, the report and the `m3e` command."""
