name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 70
    # The lab is tested on Debian 12, and needs namespaces, cgroups and mounts of its own.
    container:
      image: rust:1-bookworm
      options: --privileged --init --volume /var/cache/bootunit-lab
    steps:
      - uses: actions/checkout@v4
        with:
          # The tests of an upgrade build an earlier release.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # A cgroup that holds a process can't hand its controllers down, and the cluster's nodes need them.
      - run: |
          cd /sys/fs/cgroup
          mkdir job
          while read -r pid; do echo "$pid" >job/cgroup.procs; done <cgroup.procs
          sed 's/[^ ][^ ]*/+&/g' cgroup.controllers >cgroup.subtree_control
      - run: .ci/run
