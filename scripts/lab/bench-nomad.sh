# shellcheck shell=bash
# The Nomad part of scripts/bench. It needs common.sh, stopwatch.sh and TAUTLINE_BIN.

# bench_nomad DIR: starts Nomad in DIR, registers 500 host volumes, and compares a quiet `tautline apply`
# with curl reading the same 500 over one connection. The caller runs `scripts/lab/down DIR`.
bench_nomad() (
  dir=$1 count=500 rounds=9
  scripts/lab/nomad-up "$dir"
  unset "${!NOMAD_@}" TAUTLINE_CONFIG
  # shellcheck source=/dev/null
  . "$dir/env"
  export TAUTLINE_CONFDIR=$dir

  mkdir "$dir/data"
  {
    echo nomad_dynamic_host_volume_registration:
    for index in $(seq "$count"); do
      echo "  volume-$index: {host_path: '$dir/data', capacity: 1GiB, timeout: 0}"
    done
  } >"$dir/volumes.yaml"
  "$TAUTLINE_BIN" apply "$dir/volumes.yaml" >/dev/null
  # All are registered first, and only then waited for.
  sed -i 's/, timeout: 0//' "$dir/volumes.yaml"
  "$TAUTLINE_BIN" apply "$dir/volumes.yaml" >/dev/null

  ask() { curl -sf --fail-early --noproxy '*' -H "X-Nomad-Token: $NOMAD_TOKEN" "$@"; }
  ask "$NOMAD_ADDR/v1/volumes?type=host" | grep -o '"ID":"[^"]*' |
    sed "s|.*\"|url = $NOMAD_ADDR/v1/volume/host/|" >"$dir/urls"
  [ "$(wc -l <"$dir/urls")" = "$count" ] || die "Nomad doesn't hold $count volumes"

  for _ in $(seq "$rounds"); do
    record "$dir/tautline" "$TAUTLINE_BIN" apply "$dir/volumes.yaml" --detailed-exitcodes
    record "$dir/curl" ask --config "$dir/urls"
  done
  compare "Quiet run, $count Nomad host volumes" "$dir/tautline" "$dir/curl"
)
