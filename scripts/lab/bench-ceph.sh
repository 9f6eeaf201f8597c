# shellcheck shell=bash
# The Ceph part of scripts/bench. It needs common.sh, stopwatch.sh and TAUTLINE_BIN.

# bench_ceph DIR: starts Ceph in DIR, creates 200 images, and compares a quiet `tautline apply` with
# a loop of `rbd info`. The caller runs `scripts/lab/down DIR`.
bench_ceph() (
  dir=$1 count=200 rounds=5
  scripts/lab/ceph-up "$dir"
  unset "${!CEPH_@}" TAUTLINE_CONFIG
  export CEPH_CONF=$dir/ceph.conf TAUTLINE_CONFDIR=$dir
  {
    echo ceph_rbd_image:
    seq -f '  rbd/image-%g: {size: 1Gi}' "$count"
  } >"$dir/images.yaml"
  "$TAUTLINE_BIN" apply "$dir/images.yaml" >/dev/null
  calls=$("$TAUTLINE_BIN" apply "$dir/images.yaml" --debug 2>&1 >/dev/null | grep -c ': exit status')

  for _ in $(seq "$rounds"); do
    record "$dir/tautline" "$TAUTLINE_BIN" apply "$dir/images.yaml" --detailed-exitcodes
    record "$dir/loop" xargs -n 1 rbd info < <(seq -f 'rbd/image-%g' "$count")
  done
  compare "Quiet run, $count Ceph images, $calls program calls" "$dir/tautline" "$dir/loop"
)
