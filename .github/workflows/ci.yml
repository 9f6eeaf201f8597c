name: CI

on:
  push:
    branches: [main]
  pull_request:
  # Advisories and Debian's packages change without a commit.
  schedule:
    - cron: '17 4 * * 1'

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    # x86-64, as scripts/setup unpacks Ceph and QEMU for no other. QEMU emulates, so it needs no KVM.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # Debian 12 with rustup and the oldest Rust that Cargo.toml allows. scripts/setup installs the rest.
      image: rust:1.95-bookworm
      # --privileged: the tests make network namespaces, and Nomad writes to cgroups.
      # --cgroupns=host: Nomad can't turn on controllers in a container's own root cgroup, which has processes.
      # --init: a server that has ended would stay a zombie, and seem to run.
      options: --privileged --cgroupns=host --init
    env:
      LANG: C.UTF-8
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: .ci/run
      # This fetches RustSec's database, so scripts/lint leaves it out.
      - name: Advisories
        if: ${{ !cancelled() }}
        run: .lab/tools/bin/cargo-deny --locked check advisories
