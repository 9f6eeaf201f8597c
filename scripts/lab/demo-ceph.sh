# shellcheck shell=bash
# The Ceph part of scripts/demo, which provides $lab, say, apply, kube and run_puppet.

demo_ceph() {
  local dir=${lab:?}/ceph
  say "Starting a Ceph monitor and an OSD on loopback, with no pool for volumes"
  scripts/lab/ceph-up "$dir"
  export CEPH_CONF=$dir/ceph.conf

  sed "s/\['ceph-a.*\]/['$(cat "$dir/monitor")']/" examples/ceph_volume.pp >"$dir/volume.pp"
  say "One run makes the pool, the user, the image, the Secret, the volume and the claim"
  cat "$dir/volume.pp"
  apply "$dir/volume.pp"
  kube wait --for=jsonpath='{.status.phase}'=Bound pvc/shop
  run_puppet resource ceph_rbd_image kube/shop

  say "The image can't be removed from under its volume"
  ! (apply -e "ceph_rbd_image { 'kube/shop': ensure => absent }" 2>&1 | grep -v '^error:') ||
    die "an image in use was removed"
}
