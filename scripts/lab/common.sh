# shellcheck shell=bash
# Shared by the scripts. Sourcing it moves to the project's root and extends PATH.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cd "$root" || exit 1
tools=${TAUTLINE_LAB_TOOLS:-$root/.lab/tools}
unpacked=$root/.lab/debian
# Debian 13 has Ceph 18.
ceph_suite=${LAB_CEPH_SUITE:-trixie}
ceph=$root/.lab/ceph-$ceph_suite
# shellcheck disable=SC2034 # For the scripts that source this.
old_kubernetes=$root/.lab/kubernetes-1.30
# Debug builds all name the same packages, or their dependencies would get other features and be compiled again.
# Going without default features only skips compiling libFuzzer's C++.
workspace=(--workspace --no-default-features)
# What the user has on PATH comes first.
export PATH="$PATH:$tools/bin:$ceph/wrappers:$unpacked/wrappers:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin"

say() { printf '\n==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

# build debug|release: builds the executable, and points TAUTLINE_BIN at it.
build() {
  local targets=()
  # With a test among the targets, crates get the features that `cargo test` needs, which then compiles none of them again.
  [ "$1" = release ] || targets=("${workspace[@]}" --bin tautline --test layers)
  cargo build --locked --profile "${1/debug/dev}" "${targets[@]}"
  TAUTLINE_BIN=$(realpath "${CARGO_TARGET_DIR:-target}/$1/tautline")
  export TAUTLINE_BIN
}

# debian_mirror: prints where this machine gets Debian's packages.
debian_mirror() {
  # shellcheck disable=SC2016 # Apt expands it.
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1 | grep . || die "apt knows no mirror of Debian"
}

# free_ports N: prints N loopback ports that nothing listens on. They lie below the range that the
# kernel hands to outgoing connections, which could take one before its server starts.
free_ports() {
  ruby -rsocket -e '
    free = (20_000..32_000).to_a.shuffle.lazy.select { |port| TCPServer.new("127.0.0.1", port).close.nil? rescue false }
    puts free.first(Integer(ARGV[0])).join(" ")' "$1"
}

# start_server DIR NAME COMMAND...: runs it in the background, where scripts/lab/down finds it.
start_server() {
  local dir=$1 name=$2
  shift 2
  "$@" >"$dir/$name.log" 2>&1 </dev/null &
  echo "$! $name" >>"$dir/pids"
}

# new_lab: makes the scratch folder $lab. At exit, the servers in its subfolders stop and it is removed.
new_lab() {
  lab=$(mktemp -d)
  trap remove_lab EXIT
  trap 'exit 130' INT TERM
}

remove_lab() {
  trap '' INT TERM
  local servers
  for servers in "$lab"/*/; do
    [ ! -d "$servers" ] || "$root/scripts/lab/down" "$servers"
  done
  rm -rf "$lab"
}

any_exited() {
  local pid
  while read -r pid _; do
    kill -0 "$pid" 2>/dev/null || return 0
  done <"$1/pids"
  return 1
}

# await_server DIR COMMAND...: waits until the command succeeds, or shows the logs and gives up after
# $patience seconds.
await_server() {
  local dir=$1 deadline=$((SECONDS + ${patience:-120}))
  shift
  until "$@"; do
    sleep 0.2
    if ((SECONDS > deadline)) || any_exited "$dir"; then
      tail -n 5 "$dir"/*.log >&2
      "$root/scripts/lab/down" "$dir"
      die "the servers in $dir didn't start"
    fi
  done
}
