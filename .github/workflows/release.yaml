name: Release archives

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: apt-get -qq update && apt-get -qqy install --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: packaging/release
      - uses: actions/upload-artifact@v4
        with:
          name: archives
          path: dist/
          if-no-files-found: error
