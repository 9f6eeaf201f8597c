# shellcheck shell=bash
# The Nomad part of scripts/demo, which provides $lab, say, apply and run_puppet.

demo_nomad() {
  local dir=${lab:?}/nomad
  say "Starting a Nomad server and client on loopback"
  scripts/lab/nomad-up "$dir"
  # shellcheck source=/dev/null
  . "$dir/env"

  sed "s|/srv/|$dir/|" examples/nomad_dynamic_host_volume_registration.pp >"$dir/volume.pp"
  say "One manifest makes a directory and registers it on this node"
  cat "$dir/volume.pp"
  apply "$dir/volume.pp"

  say "A second run changes nothing"
  apply "$dir/volume.pp"

  say "What Nomad holds"
  run_puppet resource nomad_dynamic_host_volume_registration

  say "Removing the registration keeps the directory"
  echo "nomad_dynamic_host_volume_registration { 'uploads': ensure => absent }" >"$dir/removal.pp"
  apply "$dir/removal.pp"
  ls -d "$dir/uploads"
}
